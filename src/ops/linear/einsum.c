// Einsum takes its operands two at a time, each pair as a stack of matrix products. Diagonals and
// transposes are only strides, and a sum over one operand is a product with ones.
#include "base/parallel.h"
#include "ops/backward/rules.h"
#include "ops/linear/equation.h"
#include "ops/linear/matrix.h"

typedef struct {
    const void *data;
    LabelSet labels; // but for those of size 1
    int64_t strides[LABEL_COUNT];
} Operand;

typedef struct {
    Arena *arena;
    DType dtype;
    const int64_t *sizes;
    const Multiplier *multiplier;
} Einsum;

static void append_labels(Labels *labels, LabelSet set) {
    for (int label = 0; label < LABEL_COUNT; label++)
        if (set & LABEL(label))
            labels->labels[labels->count++] = (uint8_t)label;
}

// The labels of a set, outermost first as the operand has them in memory.
static Labels in_memory_order(const Operand *operand, LabelSet set) {
    Labels order = {0};
    append_labels(&order, set);
    uint8_t *labels = order.labels;
    for (int i = 1; i < order.count; i++)
        for (int j = i; j > 0 && operand->strides[labels[j - 1]] < operand->strides[labels[j]];
             j--) {
            uint8_t swapped = labels[j];
            labels[j] = labels[j - 1];
            labels[j - 1] = swapped;
        }
    return order;
}

static int64_t element_count(const Einsum *einsum, const Labels *labels) {
    int64_t dims[LABEL_COUNT] = {0};
    for (int i = 0; i < labels->count; i++)
        dims[i] = einsum->sizes[labels->labels[i]];
    return dims_count(dims, (size_t)labels->count);
}

static Operand dense_operand(const Einsum *einsum, const void *data, const Labels *order) {
    Operand operand = {data, labels_as_set(order)};
    int64_t stride = 1;
    for (int i = order->count - 1; i >= 0; i--) {
        operand.strides[order->labels[i]] = stride;
        stride *= einsum->sizes[order->labels[i]];
    }
    return operand;
}

static void *new_elements(const Einsum *einsum, const Labels *labels) {
    return arena_buffer(einsum->arena, (size_t)element_count(einsum, labels),
                        dtype_size(einsum->dtype));
}

// ---- Copying an operand into another order.

typedef struct {
    const Einsum *einsum;
    const Operand *from;
    Labels outer;
    int64_t line, step; // the size and stride of the innermost label
    char *to;
} Copy;

static void copy_lines(void *context, int64_t begin, int64_t end) {
    const Copy *copy = context;
    int64_t size = (int64_t)dtype_size(copy->einsum->dtype);
    for (int64_t line = begin; line < end; line++) {
        const char *from = copy->from->data;
        int64_t rest = line;
        for (int i = copy->outer.count - 1; i >= 0; i--) {
            int label = copy->outer.labels[i];
            from += rest % copy->einsum->sizes[label] * copy->from->strides[label] * size;
            rest /= copy->einsum->sizes[label];
        }
        char *to = copy->to + line * copy->line * size;
        if (size == 4)
            for (int64_t i = 0; i < copy->line; i++)
                memcpy(to + i * 4, from + i * copy->step * 4, 4);
        else
            for (int64_t i = 0; i < copy->line; i++)
                memcpy(to + i * 8, from + i * copy->step * 8, 8);
    }
}

static void copy_in_order(const Einsum *einsum, const Operand *from, const Labels *order,
                          void *to) {
    Copy copy = {einsum, from, *order, .line = 1, .to = to};
    while (copy.outer.count > 0 && copy.line == 1) {
        int label = copy.outer.labels[--copy.outer.count];
        copy.line = einsum->sizes[label];
        copy.step = from->strides[label];
    }
    parallel_for(element_count(einsum, &copy.outer), grain_for(copy.line), copy_lines, &copy);
}

// ---- Multiplying two operands.

// The axes of a stack of matrices, each of which stands for any number of labels.
enum { STACK, ROW, COLUMN, ROLE_COUNT };

static Labels joined(const Labels *roles) {
    Labels all = {0};
    for (int role = 0; role < ROLE_COUNT; role++)
        for (int i = 0; i < roles[role].count; i++)
            all.labels[all.count++] = roles[role].labels[i];
    return all;
}

static bool has_one_stride(const Einsum *einsum, const Operand *operand, const Labels *labels) {
    for (int i = 1; i < labels->count; i++) {
        int outer = labels->labels[i - 1], inner = labels->labels[i];
        if (operand->strides[outer] != operand->strides[inner] * einsum->sizes[inner])
            return false;
    }
    return true;
}

static int64_t innermost_stride(const Operand *operand, const Labels *labels) {
    return labels->count > 0 ? operand->strides[labels->labels[labels->count - 1]] : 1;
}

// Copies the operand only if strides cannot describe it.
static Matrix as_matrices(const Einsum *einsum, Operand operand, const Labels *roles,
                          int64_t *stack_stride) {
    bool fits = true;
    for (int role = 0; role < ROLE_COUNT; role++)
        fits &= has_one_stride(einsum, &operand, &roles[role]);
    if (!fits) {
        Labels order = joined(roles);
        void *copy = new_elements(einsum, &order);
        copy_in_order(einsum, &operand, &order, copy);
        operand = dense_operand(einsum, copy, &order);
    }
    *stack_stride = innermost_stride(&operand, &roles[STACK]);
    return (Matrix){operand.data, innermost_stride(&operand, &roles[ROW]),
                    innermost_stride(&operand, &roles[COLUMN])};
}

// Sums over the labels that both have and that are not needed.
static Operand contract(const Einsum *einsum, const Operand *a, const Operand *b, LabelSet needed) {
    LabelSet shared = a->labels & b->labels;
    Labels stack = in_memory_order(b, shared & needed),
           depth = in_memory_order(b, shared & ~needed);
    Labels rows = in_memory_order(a, a->labels & ~shared);
    Labels columns = in_memory_order(b, b->labels & ~shared);
    Labels order = joined((Labels[]){stack, rows, columns});
    Batch batch = {SHAPE(element_count(einsum, &stack))};
    Product first = {
        .dtype = einsum->dtype,
        .rows = element_count(einsum, &rows),
        .columns = element_count(einsum, &columns),
        .depth = element_count(einsum, &depth),
        .a = as_matrices(einsum, *a, (Labels[]){stack, rows, depth}, &batch.a_strides[0]),
        .b = as_matrices(einsum, *b, (Labels[]){stack, depth, columns}, &batch.b_strides[0]),
        .c = new_elements(einsum, &order)};
    first.c_stride = first.columns;
    matrix_multiply_batch(einsum->multiplier, &first, &batch);
    return dense_operand(einsum, first.c, &order);
}

static Operand sum_unneeded(const Einsum *einsum, const Operand *operand, LabelSet needed) {
    if (!(operand->labels & ~needed))
        return *operand;
    double storage = 0;
    convert_elements(einsum->dtype, &storage, DTYPE_I32, &(int32_t){1}, 1);
    return contract(einsum, &(Operand){&storage, operand->labels & ~needed}, operand, needed);
}

// ---- The whole equation.

static Operand input_operand(const Einsum *einsum, const Tensor *input, const Labels *labels) {
    Operand operand = {input->data};
    if (input->dtype != einsum->dtype) {
        int64_t count = tensor_count(input);
        void *wide = arena_buffer(einsum->arena, (size_t)count, dtype_size(einsum->dtype));
        convert_elements(einsum->dtype, wide, input->dtype, input->data, count);
        operand.data = wide;
    }
    int64_t strides[MAX_RANK];
    shape_strides(&input->shape, strides);
    for (int axis = 0; axis < labels->count; axis++)
        if (input->shape.dims[axis] != 1) {
            operand.labels |= LABEL(labels->labels[axis]);
            operand.strides[labels->labels[axis]] += strides[axis];
        }
    return operand;
}

static double size_of_set(const Einsum *einsum, LabelSet set) {
    double size = 1;
    for (int label = 0; label < LABEL_COUNT; label++)
        if (set & LABEL(label))
            size *= (double)einsum->sizes[label];
    return size;
}

static LabelSet labels_of(const Operand *operands, size_t count) {
    LabelSet set = 0;
    for (size_t i = 0; i < count; i++)
        set |= operands[i].labels;
    return set;
}

// Takes out the operand that adds the least to `product`, which puts off outer products.
static Operand take_next(const Einsum *einsum, const Operand *product, Operand *rest,
                         size_t *count) {
    size_t best = 0;
    for (size_t i = 1; i < *count; i++)
        if (size_of_set(einsum, rest[i].labels & ~product->labels) <
            size_of_set(einsum, rest[best].labels & ~product->labels))
            best = i;
    Operand next = rest[best];
    rest[best] = rest[--*count];
    return next;
}

static void einsum_run(const OpCall *call) {
    const Tensor *y = call->out[0];
    Equation equation = equation_of(call);
    Einsum einsum = {call->scratch, dtype_in(y->dtype, PRODUCT_TYPES) ? y->dtype : DTYPE_I32,
                     equation.sizes, call->multiplier};
    Operand *operands = NEW_ARRAY(call->scratch, Operand, call->input_count);
    for (size_t i = 0; i < call->input_count; i++) {
        if (tensor_count(call->in[i]) == 0) {
            memset(y->data, 0, tensor_size(y));
            return;
        }
        operands[i] = input_operand(&einsum, call->in[i], &equation.inputs[i]);
    }
    LabelSet kept = labels_as_set(&equation.output);
    Operand product = operands[0], *rest = operands + 1;
    for (size_t left = call->input_count - 1; left > 0;) {
        Operand next = take_next(&einsum, &product, rest, &left);
        LabelSet needed = kept | labels_of(rest, left);
        product = sum_unneeded(&einsum, &product, needed | next.labels);
        next = sum_unneeded(&einsum, &next, needed | product.labels);
        product = contract(&einsum, &product, &next, needed);
    }
    product = sum_unneeded(&einsum, &product, kept);
    void *result = einsum.dtype == y->dtype ? y->data : new_elements(&einsum, &equation.output);
    copy_in_order(&einsum, &product, &equation.output, result);
    if (result != y->data)
        convert_elements(y->dtype, y->data, einsum.dtype, result, tensor_count(y));
}

static void einsum_shape(const OpCall *call) {
    Equation equation = equation_of(call);
    Shape shape = {0};
    for (int i = 0; i < equation.output.count; i++)
        shape_push(&shape, equation.sizes[equation.output.labels[i]]);
    call->out[0]->shape = shape;
}

// A contraction is a matrix product, a sum over one operand a reduction, and the rest is movement
// or elementwise.
static PrecisionClass einsum_classify(const Node *node) {
    int operands = equation_most_summed(attr_string(node, "equation", ""));
    return operands > 1 ? CLASS_ALLOW : operands == 1 ? CLASS_DENY : CLASS_FOLLOW;
}

const OpDef op_Einsum = {"Einsum",
                         .traits = OP_MULTIPLIES,
                         .precision = CLASS_ALLOW,
                         .classify = einsum_classify,
                         .shape = einsum_shape,
                         .run = einsum_run,
                         .gradient = einsum_gradient};
