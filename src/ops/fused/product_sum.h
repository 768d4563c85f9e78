// FusedProductSum: the sum of several matrix products, and perhaps of one more tensor. A tuned
// kernel keeps the sums in the cache from one product to the next, and rounds them once.
#pragma once

#include "ops/fused/product.h"

// The node's inputs are the first three of each term, and then the addend, which is optional.
enum { MOST_TERMS = 4, TERM_INPUTS = 3 };

typedef struct {
    // FusedMatMul or its gradient, which give their attributes. They need not be in a graph. At
    // most one has a bias, and none has any other epilogue.
    const Node *nodes[MOST_TERMS];
    int count;
} Terms;

const OpDef *product_sum_new(Arena *arena, const Terms *terms);
// Null for any other node.
const Terms *terms_of(const Node *node);

typedef struct {
    Product products[MOST_TERMS]; // without their c
    int count;
    Epilogue epilogue; // needs no closing
} ProductSumTask;

// False if a term is a stack of products, or anything is broadcast. That is left to the reference.
bool product_sum_open(const OpCall *call, ProductSumTask *task);
