// A call of MatMul, Gemm, FusedMatMul or their gradient as one task, which is all that a kernel of
// those needs to know: a stack of products, and an epilogue.
#pragma once

#include "ops/fused/epilogue.h"
#include "ops/linear/matrix.h"

typedef struct {
    Product first; // of the stack, without its c
    Batch batch;
    Epilogue epilogue;
} ProductTask;

// False for other operators, for fp64 and integers, and for a Gemm with factors or a C that is not
// known to be a row.
bool is_product(const Node *node);
// The second factor of such a node, if that is a constant matrix; else null.
const Literal *product_weights(const Node *node, bool *is_transposed);
View product_weights_view(const Literal *weights, bool is_transposed); // [depth, columns], no data

// How any such node, of any type, reads its operands. The first fails if they do not fit. The
// second gives the first product of the stack, as one in fp32 without its c.
MatMulLayout product_layout(const Node *node, const Tensor *a, const Tensor *b);
Product product_of(const Node *node, const MatMulLayout *layout, const Tensor *a, const Tensor *b);

// A kernel opens the task, fills its epilogue's result, and closes it.
ProductTask product_open(const OpCall *call);
void product_close(const ProductTask *task);
// The reference kernel.
void product_run(const OpCall *call);
