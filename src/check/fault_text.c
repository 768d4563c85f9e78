// A fault as JSON, and in a sentence.
#include <inttypes.h>
#include <math.h>

#include "check/fault.h"

static const char *const KINDS[] = {[FAULT_OVERFLOW] = "overflow",
                                    [FAULT_FLUSH] = "flush",
                                    [FAULT_CONSTANT] = "constant",
                                    [FAULT_DRIFT] = "drift"};

static const char *tensor_name(const Trace *trace, const Value *value) {
    const Value *original = trace->matching.values[value->id];
    return original ? original->name : value->name;
}

// A converter may have rewritten so much that the original has no node to name.
static const Node *named_node(const Trace *trace, const Value *value) {
    const Node *node = node_to_name(trace, value);
    node = node ? node : value->producer;
    return node && expanded_from(node) ? expanded_from(node) : node;
}

// What a converter's cast rounds was made by the node before it.
static const Value *before_casts(const Trace *trace, const Value *value) {
    while (value->producer && op_has(value->producer, OP_CONVERTS) &&
           !trace->matching.nodes[value->producer->id] && node_input(value->producer, 0)->producer)
        value = node_input(value->producer, 0);
    return value;
}

static const char *place_of(Arena *arena, const Trace *trace, const Value *value) {
    const Node *node = named_node(trace, value);
    return node ? arena_format(arena, "node '%s' (%s)", node_label(node), node->op_type)
                : arena_format(arena, "input '%s'", value->name);
}

// What the tensor is to the node that is named for it.
static const char *role_of(Arena *arena, const Trace *trace, const Value *value) {
    bool is_result = value->producer && (trace->matching.nodes[value->producer->id] ||
                                         !op_has(value->producer, OP_CONVERTS));
    return arena_format(arena, "its %s '%s'", is_result ? "result" : "input",
                        tensor_name(trace, value));
}

static void describe_drift(Text *text, const Trace *trace, const Fault *fault) {
    const TensorTrace *own = &trace->tensors[fault->value->id];
    double error = difference_error(&own->total);
    const char *role = role_of(text->arena, trace, fault->value);
    if (isfinite(error))
        text_add(text, "loses accuracy: %s is off by %.2g", role, error);
    else
        text_add(text, "goes wrong: %s has %s", role,
                 own->total.shapes_differ ? "another shape"
                 : own->total.non_finite  ? "infinities or NaN"
                                          : "other integers");
    if (fault->origin)
        text_add(
            text,
            ", though its inputs are off by only %.2g. It amplifies the rounding of '%s' at %s",
            fault->input_error, tensor_name(trace, fault->origin),
            place_of(text->arena, trace, before_casts(trace, fault->origin)));
    else if (difference_error(&own->made) < difference_error(&own->inherited))
        text_add(text, ", most of which has gathered over the nodes before it");
}

static const char *sentence(Arena *arena, const Trace *trace, const Fault *fault) {
    const TensorTrace *own = &trace->tensors[fault->value->id];
    const char *role = role_of(arena, trace, fault->value);
    const char *dtype = dtype_name(fault->value->type.dtype);
    Text text = text_new(arena);
    text_add(&text, "%s ", place_of(arena, trace, fault->value));
    text.chars[0] += 'A' - 'a';
    if (fault->kind == FAULT_OVERFLOW)
        text_add(&text,
                 "overflows: %s reaches %.3g, and %" PRId64 " of its elements are not finite in %s",
                 role, own->peak, own->overflowed, dtype);
    else if (fault->kind == FAULT_FLUSH)
        text_add(&text,
                 "underflows: %" PRId64 " elements of %s are too small for %s, and %" PRId64
                 " of them flush to zero",
                 own->subnormal, role, dtype, own->flushed);
    else if (fault->kind == FAULT_CONSTANT)
        text_add(&text, "reads the constant '%s', in which %g has become %g", own->constant.name,
                 own->constant.before, own->constant.after);
    else
        describe_drift(&text, trace, fault);
    if (fault->symptom != fault->value)
        text_add(&text, ". That first shows at %s", place_of(arena, trace, fault->symptom));
    text_add(&text, ".");
    return text.chars;
}

static void put_node(json_t *object, const char *key, const Trace *trace, const Value *value) {
    const Node *node = value ? named_node(trace, value) : NULL;
    if (node)
        put_text(object, key, node_label(node));
    else
        put_json(object, key, json_null());
}

void put_fault(Arena *arena, json_t *object, const Trace *trace, const Fault *fault) {
    const TensorTrace *own = &trace->tensors[fault->value->id];
    const Node *node = named_node(trace, fault->value);
    put_text(object, "kind", KINDS[fault->kind]);
    put_node(object, "node", trace, fault->value);
    put_text(object, "op", node ? node->op_type : "");
    put_text(object, "tensor", tensor_name(trace, fault->value));
    put_real(object, "error_made", difference_error(&own->made));
    put_real(object, "error_inherited", difference_error(&own->inherited));
    put_node(object, "shows_at", trace, fault->symptom);
    put_node(object, "origin", trace,
             fault->origin ? before_casts(trace, fault->origin) : fault->value);
    put_text(object, "text", sentence(arena, trace, fault));
}
