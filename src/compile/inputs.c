#include "compile/inputs.h"

#include <inttypes.h>
#include <math.h>

#include "ops/evaluate.h"

// Where a named size was first seen.
typedef struct {
    int64_t size;
    const char *input;
} Binding;

typedef struct {
    Arena *arena;
    const Signature *signature;
    Map symbols;
    const char *disagreement;
} Binder;

static const char *input_name(const Signature *signature, size_t i) {
    return signature->prepared->inputs.items[i].value->name;
}

const char *declared_shape(Arena *arena, const Declaration *declared) {
    Text text = text_new(arena);
    for (int axis = 0; axis < declared->rank; axis++) {
        Dim dim = declared->dims[axis];
        text_add(&text, "%s", axis ? ", " : "");
        if (dim.size >= 0)
            text_add(&text, "%" PRId64, dim.size);
        else
            text_add(&text, "%s", dim.symbol ? dim.symbol : "?");
    }
    return arena_format(arena, "[%s]", text.chars);
}

static void bind_symbol(Binder *binder, const char *symbol, Binding here) {
    if (!symbol || !*symbol || same(symbol, "?"))
        return;
    const Binding *first = map_get(&binder->symbols, symbol);
    if (!first)
        map_put(binder->arena, &binder->symbols, symbol,
                arena_copy(binder->arena, &here, 1, sizeof here));
    else if (first->size != here.size && !binder->disagreement)
        binder->disagreement = arena_format(
            binder->arena, "size '%s' is %" PRId64 " in input '%s' but %" PRId64 " in input '%s'",
            symbol, first->size, first->input, here.size, here.input);
}

static void check_shape(Binder *binder, const Declaration *declared, const Shape *shape) {
    if (declared->rank < 0)
        return;
    if (declared->rank != shape->rank)
        fail("expected rank %d with shape %s, but got rank %d with shape %s", declared->rank,
             declared_shape(binder->arena, declared), shape->rank, shape_text(shape).chars);
    for (int axis = 0; axis < shape->rank; axis++) {
        Dim dim = declared->dims[axis];
        if (dim.size >= 0 && dim.size != shape->dims[axis])
            fail("expected shape %s, but got %s", declared_shape(binder->arena, declared),
                 shape_text(shape).chars);
        bind_symbol(binder, dim.symbol, (Binding){shape->dims[axis], declared->value->name});
    }
}

// NumPy's default types, and fp32 for half inputs, since NumPy has no bf16.
static bool is_convertible(DType from, DType to) {
    return (from == DTYPE_F64 && dtype_in(to, FLOATS)) ||
           (from == DTYPE_F32 && dtype_in(to, HALVES)) || (from == DTYPE_I32 && to == DTYPE_I64);
}

static void check_range(const Tensor *given, const Tensor *converted) {
    enum { PIECE = 1024 };
    double before[PIECE], after[PIECE];
    for (int64_t done = 0, count = tensor_count(given); done < count; done += PIECE) {
        int64_t piece = MIN(count - done, PIECE);
        convert_elements(DTYPE_F64, before, given->dtype, element_at(given, done), piece);
        convert_elements(DTYPE_F64, after, converted->dtype, element_at(converted, done), piece);
        for (int64_t i = 0; i < piece; i++)
            if (isfinite(before[i]) && !isfinite(after[i]))
                fail("it holds %g, which is too large for %s", before[i],
                     dtype_name(converted->dtype));
    }
}

static void match_type(Binder *binder, size_t input, DType expected, Tensor *tensor) {
    if (tensor->dtype == expected)
        return;
    if (!is_convertible(tensor->dtype, expected))
        fail("expected %s, but got %s", dtype_name(expected), dtype_name(tensor->dtype));
    Tensor converted = tensor_retyped(binder->arena, tensor, expected);
    check_range(tensor, &converted);
    const Signature *signature = binder->signature;
    if (!atomic_exchange(&signature->is_noted[input], true))
        send_note(signature->options, "input '%s' is converted from %s to %s",
                  input_name(signature, input), dtype_name(tensor->dtype), dtype_name(expected));
    *tensor = converted;
}

static Tensor checked_input(Binder *binder, size_t input, const ampc_tensor *given) {
    const Declaration *declared = &binder->signature->prepared->inputs.items[input];
    Type type = declared->value->type;
    Tensor tensor = tensor_from_caller(binder->arena, given);
    if (!tensor_fits_container(&tensor, type))
        fail("expected a %s, but got %s", type_is_sequence(type) ? "sequence" : "tensor",
             tensor_kind_name(tensor.kind));
    if (tensor.kind == TENSOR_DENSE) {
        check_shape(binder, declared, &tensor.shape);
        match_type(binder, input, type.dtype, &tensor);
    }
    for (int64_t i = 0; tensor.kind == TENSOR_SEQUENCE && i < tensor_count(&tensor); i++)
        match_type(binder, input, type.dtype, (Tensor *)tensor.data + i);
    tensor.dtype = type.dtype;
    return tensor;
}

static Tensor omitted_input(Arena *arena, const Declaration *declared) {
    const Value *value = declared->value;
    if (value->initializer) {
        Tensor tensor = tensor_for_literal(value->initializer);
        tensor.data = (void *)literal_elements(arena, value->initializer);
        return tensor;
    }
    if (type_is_optional(value->type))
        return (Tensor){TENSOR_NONE, value->type.dtype};
    fail("it is missing; expected %s %s", type_name(arena, value->type),
         declared->rank < 0 ? "of any shape" : declared_shape(arena, declared));
}

static _Noreturn void fail_unknown(Arena *arena, const Signature *signature, const char *name) {
    for (size_t i = 0; i < signature->declared->initializers.count; i++)
        if (same(signature->declared->initializers.items[i]->name, name))
            fail("'%s' is one of the model's weights, which are constant and cannot be fed", name);
    Nearest nearest = {name};
    Text names = text_new(arena);
    for (size_t i = 0; i < signature->prepared->inputs.count; i++) {
        nearest_offer(&nearest, input_name(signature, i));
        text_add(&names, "%s'%s'", i ? ", " : "", input_name(signature, i));
    }
    if (nearest.best && nearest.distance <= MAX(strlen(name), strlen(nearest.best)) / 2)
        fail("the model has no input '%s'; did you mean '%s'?", name, nearest.best);
    fail("the model has no input '%s'; it takes %s", name, names.length ? names.chars : "none");
}

// The given tensor, or null, for each input.
static const ampc_tensor **match_names(Arena *arena, const Signature *signature,
                                       const ampc_tensor *given, size_t count) {
    size_t input_count = signature->prepared->inputs.count;
    const ampc_tensor **matches = NEW_ARRAY(arena, const ampc_tensor *, input_count);
    for (size_t i = 0; i < count; i++) {
        if (!given[i].name)
            fail_as(STATUS_USAGE, "input %zu has no name", i);
        const Declaration *input = map_get(&signature->wanted.names, given[i].name);
        if (!input)
            fail_unknown(arena, signature, given[i].name);
        const ampc_tensor **slot = &matches[input - signature->prepared->inputs.items];
        if (*slot)
            fail("input '%s' is given twice", given[i].name);
        *slot = &given[i];
    }
    return matches;
}

Signature signature_new(Arena *arena, const Graph *declared, const Graph *prepared,
                        const ampc_options *options) {
    Signature signature = {declared,
                           prepared,
                           options,
                           NEW_ARRAY(arena, atomic_bool, prepared->inputs.count),
                           wanted_new(arena, declared),
                           graph_outputs_by_name(arena, declared)};
    for (size_t i = 0; i < prepared->inputs.count; i++)
        map_put(arena, &signature.wanted.names, input_name(&signature, i),
                &prepared->inputs.items[i]);
    return signature;
}

BoundInputs bind_inputs(Arena *arena, const Signature *signature, const ampc_tensor *given,
                        size_t count, const Tensor *const *held) {
    const Graph *graph = signature->prepared;
    const ampc_tensor **matches = match_names(arena, signature, given, count);
    Binder binder = {arena, signature};
    Tensor *tensors = NEW_ARRAY(arena, Tensor, graph->inputs.count);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        Subject subject;
        subject_open_named(&subject, "input", input_name(signature, i));
        tensors[i] = matches[i]        ? checked_input(&binder, i, matches[i])
                     : held && held[i] ? *held[i]
                                       : omitted_input(arena, &graph->inputs.items[i]);
        subject_close(&subject);
    }
    return (BoundInputs){tensors, binder.disagreement};
}
