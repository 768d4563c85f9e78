// The one loop behind elementwise operators. It broadcasts, converts and threads, so that a row
// function sees only short contiguous rows of the types that it was written for.
#pragma once

#include "base/vectorize.h"
#include "ops/tensor.h"

// There may be half as many operands of eight bytes.
enum { MAX_OPERANDS = 8, ROW_LENGTH = 1024 };

typedef struct {
    const void *in[MAX_OPERANDS];
    void *out;
    int64_t count; // at most ROW_LENGTH, if map_elements() calls
    double alpha, beta;
    const void *context;
} Row;

typedef void RowFunction(const Row *row);

// Rough costs of an element, which decide when threads pay off.
typedef enum { COST_ARITHMETIC = 0, COST_POLYNOMIAL = 3, COST_CALL = 15 } Cost;

typedef struct {
    RowFunction *function;
    const Tensor *in[MAX_OPERANDS];   // each must broadcast to the result; null past the last
    DType takes[MAX_OPERANDS], gives; // the function's types, to and from which tensors convert
    Cost cost;
    double alpha, beta;
    const void *context;
} Mapping;

// Fills `out`, which may also be one of the operands.
void map_elements(const Tensor *out, const Mapping *mapping);

// Defines a row function from a formula, in which `Number` is the operands' type.
#define ROW_FUNCTION(name, In, Out, operands, formula)                                             \
    VECTORIZED static void name(const Row *row) {                                                  \
        typedef In Number;                                                                         \
        typedef Out Result;                                                                        \
        const Row copy = *row; /* no store can alias it */                                         \
        __attribute__((unused)) Number alpha = (Number)copy.alpha, beta = (Number)copy.beta;       \
        for (int64_t i = 0; i < copy.count; i++) {                                                 \
            operands;                                                                              \
            ((Result *)copy.out)[i] = (Result)(formula);                                           \
        }                                                                                          \
    }
#define OPERAND(name, k) const Number name = ((const Number *)copy.in[k])[i]

// The formula is in x, in a and b, or in a, b and c. It may use alpha and beta.
#define UNARY_TO(name, In, Out, formula) ROW_FUNCTION(name, In, Out, OPERAND(x, 0), formula)
#define BINARY_TO(name, In, Out, formula)                                                          \
    ROW_FUNCTION(name, In, Out, OPERAND(a, 0); OPERAND(b, 1), formula)
#define TERNARY(name, type, formula)                                                               \
    ROW_FUNCTION(name, type, type, OPERAND(a, 0); OPERAND(b, 1); OPERAND(c, 2), formula)
#define UNARY(name, type, formula) UNARY_TO(name, type, type, formula)
#define BINARY(name, type, formula) BINARY_TO(name, type, type, formula)
