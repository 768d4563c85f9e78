#include "ops/op.h"

const OpDef op_RandomNormal = {"RandomNormal", .traits = OP_RANDOM, .precision = CLASS_DENY,
                               .result = {.attribute = "dtype", .fallback = DTYPE_F32}};

const OpDef op_RandomUniform = {"RandomUniform", .traits = OP_RANDOM, .precision = CLASS_DENY,
                                .result = {.attribute = "dtype", .fallback = DTYPE_F32}};

const OpDef op_RandomNormalLike = {"RandomNormalLike", .traits = OP_RANDOM, .precision = CLASS_DENY,
                                   .result = {.attribute = "dtype", .like = INPUT(0)}};

const OpDef op_RandomUniformLike = {"RandomUniformLike", .traits = OP_RANDOM,
                                    .precision = CLASS_DENY,
                                    .result = {.attribute = "dtype", .like = INPUT(0)}};

const OpDef op_Bernoulli = {"Bernoulli", .traits = OP_RANDOM, .precision = CLASS_DENY,
                            .result = {.attribute = "dtype", .like = INPUT(0)}};

const OpDef op_Multinomial = {"Multinomial", .traits = OP_RANDOM, .precision = CLASS_DENY,
                              .result = {.attribute = "dtype", .fallback = DTYPE_I32}};

const OpDef op_Dropout = {"Dropout", .traits = OP_RANDOM, .precision = CLASS_FOLLOW,
                          .exact_inputs = INPUT(1)};
