#include "compile/stack.h"

#include <inttypes.h>

#include "compile/inputs.h"
#include "data/unread.h"

static Shape without_first_axis(const Shape *shape) {
    return shape_from(shape->dims + 1, (size_t)shape->rank - 1);
}

// Whether the declared sizes hold from that axis on.
static bool fits(const Declaration *declared, const Shape *shape, int first_axis) {
    for (int axis = first_axis; axis < MIN(declared->rank, shape->rank); axis++)
        if (declared->dims[axis].size >= 0 && declared->dims[axis].size != shape->dims[axis])
            return false;
    return declared->rank == shape->rank;
}

bool has_new_axis(const Declaration *declared, const Shape *shape) {
    Shape part = shape->rank > 0 ? without_first_axis(shape) : *shape;
    return shape->rank > 0 && fits(declared, &part, 0);
}

static int64_t fixed_batch_size(const Declaration *declared) {
    return declared->rank > 0 ? MAX(declared->dims[0].size, 0) : 0;
}

static bool has_rows(const NamedTensor *array) {
    const Tensor *tensor = &array->tensor;
    return tensor->kind == TENSOR_DENSE && tensor->shape.rank > 0 && tensor->shape.dims[0] > 0;
}

// How many samples an array holds that has more rows than its input takes; 0 for any other.
static int64_t samples_in(const NamedTensor *array, const Declaration *declared) {
    const Shape *shape = &array->tensor.shape;
    int64_t size = fixed_batch_size(declared), rows = shape->dims[0];
    if (!size || !has_rows(array))
        return 0;
    if (has_new_axis(declared, shape))
        return rows;
    if (rows <= size || !fits(declared, shape, 1))
        return 0;
    if (rows % size != 0)
        fail("input '%s': expected shape %s, but got %s; the model takes exactly %" PRId64
             " rows at a time, which leaves %" PRId64 " over",
             array->name, declared_shape(scratch_arena(), declared), shape_text(shape).chars, size,
             rows % size);
    return rows / size;
}

// Whether the name of its axis 0 is that of a later axis elsewhere, as a length's is.
static bool leads_with_length(const Declaration *declared, const Wanted *wanted) {
    const char *symbol = declared->rank > 0 ? declared->dims[0].symbol : NULL;
    for (size_t i = 0; symbol && i < wanted->positions.count; i++) {
        const Declaration *other = wanted->positions.items[i];
        for (int axis = 1; axis < other->rank; axis++)
            if (other->dims[axis].symbol && same(other->dims[axis].symbol, symbol))
                return true;
    }
    return false;
}

// Every sample gets the whole of an array that fits its input as it is.
static Shape part_of(const Stack *stack, const NamedTensor *array, const Wanted *wanted) {
    const Declaration *declared = map_get(&wanted->names, array->name);
    Shape shape = array->tensor.shape;
    if (!has_rows(array))
        return shape;
    bool is_like_stack = declared->rank < 0 ? stack->has_new_axis : has_new_axis(declared, &shape);
    if (is_like_stack && shape.dims[0] == stack->count)
        return without_first_axis(&shape);
    if (samples_in(array, declared))
        shape.dims[0] /= stack->count;
    else if (!stack->has_new_axis && !fixed_batch_size(declared) &&
             shape.dims[0] == stack->count * stack->batch_size &&
             !leads_with_length(declared, wanted))
        fail("the data holds %" PRId64 " samples, and '%s' %s could be one array for all of them "
             "or have rows for each; join the samples with numpy.stack to tell",
             stack->count, array->name, shape_text(&shape).chars);
    return shape;
}

static bool is_divided(const Stack *stack, size_t i) {
    return !shape_equal(&stack->parts[i], &stack->arrays.items[i].tensor.shape);
}

// Whether the model's first input has an axis 0 of any size. That is then the batch, and a fixed
// size elsewhere is none.
static bool leads_with_free_batch(const Wanted *wanted) {
    const Declaration *first = wanted->positions.count ? wanted->positions.items[0] : NULL;
    return first && first->rank > 0 && first->dims[0].size < 0;
}

static bool divides(const Stack *stack, const char *name) {
    for (size_t i = 0; i < stack->arrays.count; i++)
        if (same(stack->arrays.items[i].name, name))
            return is_divided(stack, i);
    return false;
}

Stack stack_new(Arena *arena, NamedTensors arrays, const Wanted *wanted) {
    Stack stack = {arrays};
    const Declaration *first = NULL;
    const NamedTensor *counted = NULL;
    for (size_t i = 0; i < arrays.count; i++) {
        const NamedTensor *array = &arrays.items[i];
        const Declaration *declared = map_get(&wanted->names, array->name);
        int64_t count = samples_in(array, declared);
        if (count && counted && count != stack.count)
            fail("the samples differ in number: '%s' %s holds %" PRId64
                 ", but '%s' %s holds %" PRId64,
                 counted->name, shape_text(&counted->tensor.shape).chars, stack.count, array->name,
                 shape_text(&array->tensor.shape).chars, count);
        if (count && (!first || declared < first)) {
            first = declared;
            counted = array;
            stack = (Stack){arrays, count, fixed_batch_size(declared),
                            has_new_axis(declared, &array->tensor.shape)};
        }
    }
    if (!first)
        return stack;
    stack.parts = NEW_ARRAY(arena, Shape, arrays.count);
    for (size_t i = 0; i < arrays.count; i++)
        stack.parts[i] = part_of(&stack, &arrays.items[i], wanted);
    if (leads_with_free_batch(wanted) && !divides(&stack, wanted->positions.items[0]->value->name))
        return (Stack){arrays};
    return stack;
}

// Rows that have been used leave resident memory, a mebibyte at a time.
static void evict_before(const NamedTensor *array, size_t offset, size_t size) {
    enum { STRETCH = 1 << 20 };
    size_t behind = MIN(offset, MAX(size, (size_t)STRETCH));
    if (offset % STRETCH < size)
        input_file_evict(array->file, (char *)array->tensor.data + offset - behind, behind);
}

NamedTensors stack_sample(Arena *arena, const Stack *stack, int64_t i) {
    if (!stack->count)
        return stack->arrays;
    NamedTensors sample = {0};
    for (size_t k = 0; k < stack->arrays.count; k++) {
        NamedTensor part = stack->arrays.items[k];
        if (is_divided(stack, k)) {
            part.tensor.shape = stack->parts[k];
            size_t size = tensor_size(&part.tensor);
            evict_before(&part, (size_t)i * size, size);
            part.tensor.data = (char *)part.tensor.data + (size_t)i * size;
        }
        PUSH(arena, sample, part);
    }
    return sample;
}

int64_t stack_rows_each(const Stack *stack) {
    return stack->has_new_axis ? 1 : stack->batch_size;
}

const char *stack_place(Arena *arena, int64_t rows_each, int64_t i) {
    return rows_each == 1 ? arena_format(arena, "row %" PRId64, i)
                          : arena_format(arena, "rows %" PRId64 " to %" PRId64, i * rows_each,
                                         (i + 1) * rows_each - 1);
}

const char *stack_text(Arena *arena, const Stack *stack) {
    Names divided = {0}, whole = {0};
    for (size_t i = 0; i < stack->arrays.count; i++) {
        Names *list = is_divided(stack, i) ? &divided : &whole;
        PUSH(arena, *list, stack->arrays.items[i].name);
    }
    Text text = text_new(arena);
    text_add(&text,
             "the model's shapes are fixed, so the rows of %s are taken as %" PRId64 " sample%s",
             names_text(arena, divided), stack->count, stack->count == 1 ? "" : "s");
    if (whole.count)
        text_add(&text, "; each gets the whole of %s", names_text(arena, whole));
    return text.chars;
}

static Tensor room_for(const StackedOutputs *stacked, const Tensor *part) {
    const Stack *stack = stacked->stack;
    const Shape *shape = &part->shape;
    bool is_joined = !stack->has_new_axis && shape->rank > 0 && shape->dims[0] == stack->batch_size;
    Tensor all = {TENSOR_DENSE, part->dtype,
                  SHAPE(stacked->capacity * (is_joined ? stack->batch_size : 1))};
    for (int axis = is_joined; axis < shape->rank; axis++)
        shape_push(&all.shape, shape->dims[axis]);
    all.data = arena_buffer(stacked->arena, (size_t)stacked->capacity, tensor_size(part));
    return all;
}

void stacked_outputs_add(StackedOutputs *stacked, NamedTensors outputs) {
    static const char ADVICE[] = "so the results cannot be stacked; save each sample as a file of "
                                 "its own, in one folder";
    if (stacked->count == 0)
        stacked->parts = NEW_ARRAY(stacked->arena, Shape, outputs.count);
    for (size_t i = 0; i < outputs.count; i++) {
        const char *name = outputs.items[i].name;
        const Tensor *part = &outputs.items[i].tensor;
        if (part->kind != TENSOR_DENSE)
            fail("output '%s' is %s, %s", name, tensor_kind_name(part->kind), ADVICE);
        if (stacked->count == 0) {
            stacked->parts[i] = part->shape;
            PUSH(stacked->arena, stacked->outputs, (NamedTensor){name, room_for(stacked, part)});
        }
        if (!shape_equal(&part->shape, &stacked->parts[i]))
            fail("output '%s' has shape %s, but %s for the first sample, %s", name,
                 shape_text(&part->shape).chars, shape_text(&stacked->parts[i]).chars, ADVICE);
        size_t size = tensor_size(part);
        if (size > 0)
            memcpy((char *)stacked->outputs.items[i].tensor.data + (size_t)stacked->count * size,
                   part->data, size);
    }
    stacked->count++;
}
