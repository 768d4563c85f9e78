#include "ops/control/channels.h"

const OpDef op_If = {"If", .traits = OP_TAKES_HALF, .precision = CLASS_FOLLOW,
                     .channels = if_channels};

const OpDef op_Loop = {"Loop", .traits = OP_TAKES_HALF, .precision = CLASS_FOLLOW,
                       .channels = loop_channels};

const OpDef op_Scan = {"Scan", .traits = OP_TAKES_HALF, .precision = CLASS_FOLLOW,
                       .channels = scan_channels};

const OpDef op_SequenceMap = {"SequenceMap", .traits = OP_TAKES_HALF, .precision = CLASS_FOLLOW,
                              .channels = sequence_map_channels};

const OpDef op_SequenceAt = {"SequenceAt", .traits = OP_MOVES, .precision = CLASS_FOLLOW,
                             .result = {.like = INPUT(0)}};

const OpDef op_SequenceConstruct = {"SequenceConstruct", .traits = OP_MOVES,
                                    .precision = CLASS_FOLLOW, .result = {.like = INPUT(0)}};

const OpDef op_SplitToSequence = {"SplitToSequence", .traits = OP_MOVES, .precision = CLASS_FOLLOW,
                                  .result = {.like = INPUT(0)}};

const OpDef op_ConcatFromSequence = {"ConcatFromSequence", .traits = OP_MOVES,
                                     .precision = CLASS_FOLLOW, .result = {.like = INPUT(0)}};

const OpDef op_OptionalGetElement = {"OptionalGetElement", .traits = OP_MOVES,
                                     .precision = CLASS_FOLLOW, .result = {.like = INPUT(0)}};

const OpDef op_SequenceInsert = {"SequenceInsert", .traits = OP_MOVES | OP_ONE_PRECISION,
                                 .precision = CLASS_FOLLOW};

const OpDef op_SequenceErase = {"SequenceErase", .traits = OP_MOVES, .precision = CLASS_FOLLOW};

const OpDef op_SequenceLength = {"SequenceLength", .traits = OP_TAKES_HALF,
                                 .precision = CLASS_FOLLOW};

const OpDef op_OptionalHasElement = {"OptionalHasElement", .traits = OP_TAKES_HALF,
                                     .precision = CLASS_FOLLOW};

const OpDef op_SequenceEmpty = {"SequenceEmpty", .traits = OP_MOVES, .precision = CLASS_FOLLOW,
                                .result = {.attribute = "dtype", .fallback = DTYPE_F32}};

const OpDef op_Optional = {"Optional", .traits = OP_MOVES, .precision = CLASS_FOLLOW,
                           .result = {.attribute = "type", .like = INPUT(0), .is_fixed = true}};
