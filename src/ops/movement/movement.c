#include "ops/op.h"

const OpDef op_Identity = {"Identity", .traits = OP_MOVES | OP_VIEW | OP_REARRANGES,
                           .precision = CLASS_FOLLOW};

const OpDef op_Reshape = {"Reshape", .traits = OP_MOVES | OP_VIEW | OP_REARRANGES,
                          .precision = CLASS_FOLLOW};

const OpDef op_Flatten = {"Flatten", .traits = OP_MOVES | OP_VIEW | OP_REARRANGES,
                          .precision = CLASS_FOLLOW};

const OpDef op_Squeeze = {"Squeeze", .traits = OP_MOVES | OP_VIEW | OP_REARRANGES,
                          .precision = CLASS_FOLLOW};

const OpDef op_Unsqueeze = {"Unsqueeze", .traits = OP_MOVES | OP_VIEW | OP_REARRANGES,
                            .precision = CLASS_FOLLOW};

const OpDef op_Transpose = {"Transpose", .traits = OP_MOVES | OP_REARRANGES,
                            .precision = CLASS_FOLLOW};

const OpDef op_Expand = {"Expand", .traits = OP_MOVES | OP_REARRANGES, .precision = CLASS_FOLLOW};

const OpDef op_Tile = {"Tile", .traits = OP_MOVES | OP_REARRANGES, .precision = CLASS_FOLLOW};

const OpDef op_DepthToSpace = {"DepthToSpace", .traits = OP_MOVES | OP_REARRANGES,
                               .precision = CLASS_FOLLOW};

const OpDef op_SpaceToDepth = {"SpaceToDepth", .traits = OP_MOVES | OP_REARRANGES,
                               .precision = CLASS_FOLLOW};

const OpDef op_ReverseSequence = {"ReverseSequence", .traits = OP_MOVES | OP_REARRANGES,
                                  .precision = CLASS_FOLLOW};

const OpDef op_Concat = {"Concat", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_Split = {"Split", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_Slice = {"Slice", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_Pad = {"Pad", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_CenterCropPad = {"CenterCropPad", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_Trilu = {"Trilu", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_Compress = {"Compress", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_GatherElements = {"GatherElements", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_GatherND = {"GatherND", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_TensorScatter = {"TensorScatter", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_Gather = {"Gather", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_Scatter = {"Scatter", .precision = CLASS_FOLLOW};

const OpDef op_ScatterElements = {"ScatterElements", .precision = CLASS_FOLLOW};

const OpDef op_ScatterND = {"ScatterND", .precision = CLASS_FOLLOW};

const OpDef op_OneHot = {"OneHot", .traits = OP_MOVES, .precision = CLASS_FOLLOW,
                         .exact_inputs = INPUT(0) | INPUT(1)};

const OpDef op_Shape = {"Shape", .traits = OP_SHAPE_ONLY, .precision = CLASS_FOLLOW};

const OpDef op_Size = {"Size", .traits = OP_SHAPE_ONLY, .precision = CLASS_FOLLOW};

const OpDef op_TopK = {"TopK", .precision = CLASS_DENY, .exact_inputs = INPUT(0)};

const OpDef op_NonZero = {"NonZero", .precision = CLASS_DENY, .exact_inputs = INPUT(0)};

const OpDef op_Unique = {"Unique", .precision = CLASS_DENY, .exact_inputs = INPUT(0)};

const OpDef op_ConstantOfShape = {"ConstantOfShape", .traits = OP_MOVES, .precision = CLASS_FOLLOW,
                                  .result = {.attribute = "value", .fallback = DTYPE_F32}};

const OpDef op_EyeLike = {"EyeLike", .traits = OP_SHAPE_ONLY, .precision = CLASS_FOLLOW,
                          .result = {.attribute = "dtype", .like = INPUT(0)}};

const OpDef op_Range = {"Range", .precision = CLASS_DENY, .exact_inputs = ALL_INPUTS};
