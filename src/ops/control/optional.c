// Optionals. One that holds a value is that value.
#include "ops/op.h"

static bool has_element(const OpCall *call) {
    return call->in[0] && call->in[0]->kind != TENSOR_NONE;
}

static void optional_run(const OpCall *call) {
    if (has_element(call))
        *call->out[0] = tensor_hold(call->heap, call->in[0]);
    else
        call->out[0]->kind = TENSOR_NONE;
}

const OpDef op_Optional = {"Optional", .traits = OP_MOVES, .precision = CLASS_FOLLOW,
                           .result = {.attribute = "type", .like = INPUT(0), .is_fixed = true},
                           .run = optional_run};

static void has_element_run(const OpCall *call) {
    *(bool *)call_output(call, 0, (Shape){0}) = has_element(call);
}

const OpDef op_OptionalHasElement = {"OptionalHasElement", .traits = OP_TAKES_HALF,
                                     .precision = CLASS_FOLLOW, .run = has_element_run};

static void get_element_run(const OpCall *call) {
    if (!has_element(call))
        fail("the optional is empty");
    *call->out[0] = tensor_hold(call->heap, call->in[0]);
}

const OpDef op_OptionalGetElement = {"OptionalGetElement", .traits = OP_MOVES,
                                     .precision = CLASS_FOLLOW, .result = {.like = INPUT(0)},
                                     .run = get_element_run};
