#include "runtime/layout.h"

#include "base/parallel.h"

Layout layout_of_view(const View *view) {
    Layout layout = {view->shape, shape_count(&view->shape)};
    memcpy(layout.strides, view->strides, sizeof layout.strides);
    return layout;
}

bool layouts_agree(const Layout *a, const Layout *b) {
    bool agree =
        shape_equal(&a->shape, &b->shape) && a->size == b->size && a->block_count == b->block_count;
    for (int axis = 0; axis < a->shape.rank; axis++)
        agree &= a->strides[axis] == b->strides[axis] || a->shape.dims[axis] == 1;
    for (int i = 0; i < a->block_count; i++)
        agree &= a->block_axes[i] == b->block_axes[i] && a->block_sizes[i] == b->block_sizes[i];
    return agree;
}

int64_t layout_offset(const Layout *layout, int axis, int64_t index) {
    int64_t offset = 0, stride = 1;
    for (int i = layout->block_count - 1; i >= 0; i--) {
        if (layout->block_axes[i] == axis) {
            offset += index % layout->block_sizes[i] * stride;
            index /= layout->block_sizes[i];
        }
        stride *= layout->block_sizes[i];
    }
    return offset + index * layout->strides[axis];
}

int64_t layout_block(const Layout *layout, int axis) {
    int64_t size = 1;
    for (int i = 0; i < layout->block_count; i++)
        size *= layout->block_axes[i] == axis ? layout->block_sizes[i] : 1;
    return size;
}

// Where only the outermost axis is padded, that is all in its last block.
void layout_clear_padding(const Layout *layout, DType dtype, void *data) {
    int64_t count = shape_count(&layout->shape), first = 0;
    for (int axis = 0; axis < layout->shape.rank; axis++) {
        int64_t size = layout->shape.dims[axis], block = layout_block(layout, axis);
        int64_t blocks = (size + block - 1) / block;
        if (layout->size == count / size * blocks * block &&
            layout->size == blocks * layout->strides[axis])
            first = (blocks - 1) * layout->strides[axis];
    }
    if (layout->size > count)
        memset((char *)data + (size_t)first * dtype_size(dtype), 0,
               (size_t)(layout->size - first) * dtype_size(dtype));
}

typedef struct {
    int64_t to, from;
} Offsets;

// Evenly spaced elements along the inner axis.
typedef struct {
    Offsets first, step;
    int64_t count;
} Run;

// Every run is copied once from every start. The starts cover the other axes.
struct Relayout {
    VEC(Run) runs;
    Offsets *starts;
    int64_t start_count;
};

typedef struct {
    const Layout *to, *from;
    Shape shape; // what both have
} Problem;

static Offsets offsets_at(const Problem *problem, int axis, int64_t index) {
    return (Offsets){layout_offset(problem->to, axis, index),
                     layout_offset(problem->from, axis, index)};
}

static Run run_at(const Problem *problem, int axis, int64_t index) {
    // A run that transposes reads a cache line per element, and the next start needs them again.
    enum { LONGEST_STRIDED = 16, LONGEST = 4096 };
    Run run = {offsets_at(problem, axis, index), .count = 1};
    for (Offsets last = run.first; index + run.count < problem->shape.dims[axis]; run.count++) {
        Offsets next = offsets_at(problem, axis, index + run.count);
        Offsets step = {next.to - last.to, next.from - last.from};
        if (run.count > 1 && (step.to != run.step.to || step.from != run.step.from ||
                              run.count == (step.from == 1 ? LONGEST : LONGEST_STRIDED)))
            break;
        run.step = step;
        last = next;
    }
    return run;
}

// Of the axes whose runs are worth a loop, the one that writes most densely.
static int inner_axis(const Problem *problem) {
    enum { LONG_ENOUGH = 8 };
    int best = 0;
    Run best_run = {.count = 0};
    for (int axis = 0; axis < problem->shape.rank; axis++) {
        Run run = run_at(problem, axis, 0);
        run.count = MIN(run.count, LONG_ENOUGH);
        if (run.count > best_run.count ||
            (run.count == best_run.count && run.step.to < best_run.step.to)) {
            best = axis;
            best_run = run;
        }
    }
    return best;
}

const Relayout *relayout_new(Arena *arena, const Layout *to, const Layout *from) {
    Problem problem = {to, from, to->shape};
    for (int axis = 0; axis < to->shape.rank; axis++)
        problem.shape.dims[axis] = MIN(to->shape.dims[axis], from->shape.dims[axis]);
    Relayout *relayout = NEW(arena, Relayout);
    int inner = inner_axis(&problem);
    for (int64_t index = 0; index < problem.shape.dims[inner];) {
        Run run = run_at(&problem, inner, index);
        PUSH(arena, relayout->runs, run);
        index += run.count;
    }

    Shape outer = problem.shape;
    outer.dims[inner] = 1;
    Offsets *starts = relayout->starts = NEW_ARRAY(arena, Offsets, shape_count(&outer));
    int64_t count = 1;
    for (int axis = outer.rank - 1; axis >= 0; axis--) {
        for (int64_t i = outer.dims[axis] - 1; i >= 0 && axis != inner; i--) {
            Offsets along = offsets_at(&problem, axis, i);
            for (int64_t j = 0; j < count; j++)
                starts[i * count + j] =
                    (Offsets){starts[j].to + along.to, starts[j].from + along.from};
        }
        count *= outer.dims[axis];
    }
    relayout->start_count = count;
    return relayout;
}

typedef struct {
    const Relayout *relayout;
    int64_t element_size;
    char *to;
    const char *from;
} Copy;

// Inlined, so that the size is a constant.
static inline void copy_runs(const Copy *copy, Run run, const Offsets *starts, int64_t count,
                             int64_t size) {
    for (int64_t i = 0; i < count; i++) {
        char *to = copy->to + (starts[i].to + run.first.to) * size;
        const char *from = copy->from + (starts[i].from + run.first.from) * size;
        if (run.step.to == 1 && run.step.from == 1)
            memcpy(to, from, (size_t)(run.count * size));
        else
            for (int64_t j = 0; j < run.count; j++)
                memcpy(to + j * run.step.to * size, from + j * run.step.from * size, (size_t)size);
    }
}

static void copy_range(void *context, int64_t begin, int64_t end) {
    const Copy *copy = context;
    const Relayout *relayout = copy->relayout;
    while (begin < end) {
        Run run = relayout->runs.items[begin / relayout->start_count];
        int64_t start = begin % relayout->start_count;
        int64_t count = MIN(end - begin, relayout->start_count - start);
        if (copy->element_size == 2)
            copy_runs(copy, run, relayout->starts + start, count, 2);
        else
            copy_runs(copy, run, relayout->starts + start, count, 4);
        begin += count;
    }
}

void relayout_run(const Relayout *relayout, DType dtype, void *to, const void *from) {
    Copy copy = {relayout, (int64_t)dtype_size(dtype), to, from};
    parallel_for((int64_t)relayout->runs.count * relayout->start_count,
                 grain_for(relayout->runs.items[0].count), copy_range, &copy);
}
