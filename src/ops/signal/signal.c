#include "ops/op.h"

const OpDef op_DFT = {"DFT", .precision = CLASS_DENY};

const OpDef op_STFT = {"STFT", .precision = CLASS_DENY};

const OpDef op_HannWindow = {"HannWindow", .precision = CLASS_DENY,
                             .result = {.attribute = "output_datatype", .fallback = DTYPE_F32}};

const OpDef op_HammingWindow = {"HammingWindow", .precision = CLASS_DENY,
                                .result = {.attribute = "output_datatype", .fallback = DTYPE_F32}};

const OpDef op_BlackmanWindow = {"BlackmanWindow", .precision = CLASS_DENY,
                                 .result = {.attribute = "output_datatype", .fallback = DTYPE_F32}};

const OpDef op_MelWeightMatrix = {
    "MelWeightMatrix", .precision = CLASS_DENY,
    .result = {.attribute = "output_datatype", .fallback = DTYPE_F32}};
