// The portable kernel, which gathers patches by a table and multiplies matrices.
#include "ops/backward/conv.h"

#include "base/parallel.h"
#include "ops/backward/rules.h"
#include "ops/floats.h"
#include "ops/linear/conv.h"
#include "ops/linear/matrix.h"

enum { GRAD_X = 2, GRAD_DY };

static Convolution geometry_of(const OpCall *call) {
    Node node = *call->node;
    node.op_type = attr_int(&node, "transposed", 0) ? "ConvTranspose" : "Conv";
    const Tensor *in[OP_PORTS] = {call->in[0], call->in[1], call->in[2]};
    if (node.def == &op_ConvGrad) {
        in[0] = adjoint_as_forward(call).in[0];
        in[2] = NULL;
    }
    return convolution_of(&(OpCall){&node, in});
}

ConvTask conv_task_of(const OpCall *call) {
    Convolution conv = geometry_of(call);
    ConvTask task = {conv.images, conv.groups, .window = conv.window};
    ConvRole x = conv.is_transposed ? CONV_POSITIONS : CONV_IMAGES;
    ConvRole y = conv.is_transposed ? CONV_IMAGES : CONV_POSITIONS;
    task.channels[x] = conv.inputs;
    task.channels[y] = conv.outputs;
    for (int i = 0; conv.is_transposed && i < conv.window.rank; i++) {
        task.window.axes[i].input = conv.window.axes[i].output;
        task.window.axes[i].output = conv.window.axes[i].input;
    }
    task.given[CONV_WEIGHTS] = call->in[1];
    if (call->node->def == &op_Convolve) {
        task.given[x] = call->in[0];
        task.wanted[y] = call->out[0];
        task.bias = call->in[2];
    } else {
        task.given[x] = call->in[GRAD_X];
        task.given[y] = call->in[GRAD_DY];
        task.wanted[x] = call->out[0];
        task.wanted[CONV_WEIGHTS] = call->out[1];
    }
    return task;
}

typedef struct {
    ConvTask task;
    WindowTable table;
    int64_t depth, chunk; // a matrix of patches has that many rows and columns
    const float *weights, *bias;
    float *weight_sums;
} Job;

// One thread's copy of one group of one sample, which is called a part.
typedef struct {
    float *planes[CONV_WEIGHTS], *patches;
    int64_t plane_sizes[CONV_WEIGHTS];
} Part;

static Part part_new(Arena *arena, const Job *job) {
    Part part = {.patches = floats_new(arena, job->depth * job->chunk),
                 .plane_sizes = {job->table.elements, job->table.positions}};
    for (ConvRole role = 0; role < CONV_WEIGHTS; role++)
        part.planes[role] = floats_new(arena, job->task.channels[role] * part.plane_sizes[role]);
    return part;
}

static void load(const Job *job, const Part *part, ConvRole role, int64_t number) {
    int64_t size = job->task.channels[role] * part->plane_sizes[role];
    floats_copy(part->planes[role], job->task.given[role], number * size, size);
}

static void start_with_bias(const Job *job, const Part *part, ConvRole role, int64_t number) {
    int64_t channels = job->task.channels[role], size = part->plane_sizes[role];
    for (int64_t c = 0; c < channels; c++)
        for (int64_t i = 0; i < size; i++)
            part->planes[role][c * size + i] =
                job->bias ? job->bias[number % job->task.groups * channels + c] : 0;
}

static void store(const Job *job, const Part *part, ConvRole role, int64_t number) {
    int64_t size = job->task.channels[role] * part->plane_sizes[role];
    floats_write(job->task.wanted[role], number * size, size, part->planes[role]);
}

// Gathers the patches at some positions from the images, or adds them onto those.
static void move_patches(const Job *job, const Part *part, int64_t first, int64_t count,
                         bool gathers) {
    const WindowTable *table = &job->table;
    for (int64_t row = 0; row < job->depth; row++) {
        const int64_t *elements = table->entries + row % table->taps * table->positions + first;
        float *plane = part->planes[CONV_IMAGES] + row / table->taps * table->elements;
        float *patch = part->patches + row * count;
        for (int64_t i = 0; i < count; i++)
            if (gathers)
                patch[i] = elements[i] < 0 ? 0 : plane[elements[i]];
            else if (elements[i] >= 0)
                plane[elements[i]] += patch[i];
    }
}

// Adds one part's share to what is wanted, a chunk of positions at a time.
static void convolve_part(const Job *job, const Part *part, ConvRole wanted, int64_t number) {
    int64_t filters = job->task.channels[CONV_POSITIONS], depth = job->depth;
    int64_t positions = job->table.positions, at = number % job->task.groups * filters * depth;
    for (int64_t first = 0; first < positions; first += job->chunk) {
        int64_t count = MIN(positions - first, job->chunk);
        float *results = part->planes[CONV_POSITIONS] + first;
        if (wanted == CONV_IMAGES) {
            matrix_multiply(&(Product){DTYPE_F32, depth, count, filters,
                                       matrix_by_columns(job->weights + at, depth),
                                       matrix_by_rows(results, positions), part->patches, count});
            move_patches(job, part, first, count, false);
            continue;
        }
        move_patches(job, part, first, count, true);
        if (wanted == CONV_POSITIONS)
            matrix_multiply(&(Product){
                DTYPE_F32, filters, count, depth, matrix_by_rows(job->weights + at, depth),
                matrix_by_rows(part->patches, count), results, positions, .accumulate = true});
        else
            matrix_multiply(&(Product){DTYPE_F32, filters, depth, count,
                                       matrix_by_rows(results, positions),
                                       matrix_by_columns(part->patches, count),
                                       job->weight_sums + at, depth, .accumulate = true});
    }
}

static void convolve_parts(void *context, int64_t begin, int64_t end) {
    const Job *job = context;
    ConvRole wanted = job->task.wanted[CONV_IMAGES] ? CONV_IMAGES : CONV_POSITIONS;
    Arena *arena = scratch_arena();
    Part part = part_new(arena, job);
    for (int64_t number = begin; number < end; number++) {
        load(job, &part, wanted == CONV_IMAGES ? CONV_POSITIONS : CONV_IMAGES, number);
        start_with_bias(job, &part, wanted, number);
        convolve_part(job, &part, wanted, number);
        store(job, &part, wanted, number);
    }
    arena_free(arena);
}

static void correlate_groups(void *context, int64_t begin, int64_t end) {
    const Job *job = context;
    Arena *arena = scratch_arena();
    Part part = part_new(arena, job);
    for (int64_t sample = 0; sample < job->task.samples; sample++)
        for (int64_t group = begin; group < end; group++) {
            int64_t number = sample * job->task.groups + group;
            load(job, &part, CONV_IMAGES, number);
            load(job, &part, CONV_POSITIONS, number);
            convolve_part(job, &part, CONV_WEIGHTS, number);
        }
    arena_free(arena);
}

static void conv_run(const OpCall *call) {
    enum { PATCH_ELEMENTS = 1 << 16, FEWEST_POSITIONS = 64 };
    Job job = {conv_task_of(call)};
    const ConvTask *task = &job.task;
    job.table = window_table(call->scratch, &task->window);
    job.depth = task->channels[CONV_IMAGES] * job.table.taps;
    job.chunk = MAX(PATCH_ELEMENTS / MAX(job.depth, 1), FEWEST_POSITIONS);
    job.weights = floats_of(call->scratch, task->given[CONV_WEIGHTS]);
    job.bias = task->bias ? floats_of(call->scratch, task->bias) : NULL;
    int64_t work = job.depth * job.table.positions;
    if (task->wanted[CONV_IMAGES] || task->wanted[CONV_POSITIONS])
        parallel_for(task->samples * task->groups, grain_for(work), convolve_parts, &job);
    const Tensor *dw = task->wanted[CONV_WEIGHTS];
    if (dw) {
        job.weight_sums = floats_accumulator(call->scratch, dw);
        parallel_for(task->groups, grain_for(work * task->samples), correlate_groups, &job);
        floats_write(dw, 0, tensor_count(dw), job.weight_sums);
    }
}

static void convolve_shape(const OpCall *call) {
    Convolution conv = geometry_of(call);
    call->out[0]->shape =
        window_output_shape(&conv.window, conv.images, conv.groups * conv.outputs);
}

const OpDef op_Convolve = {"Convolve", .traits = OP_ANY_FLOATS, .shape = convolve_shape,
                           .run = conv_run};

static void conv_grad_shape(const OpCall *call) {
    if (call->out[0])
        shape_from_input_0(call);
    if (call->out[1])
        call->out[1]->shape = call->in[1]->shape;
}

const OpDef op_ConvGrad = {"ConvGrad", .traits = OP_ANY_FLOATS, .shape = conv_grad_shape,
                           .shape_inputs = INPUT(0), .run = conv_run};

void conv_gradient(Backward *b) {
    attr_set_int(b->node, "transposed", node_is(b->node, "ConvTranspose"));
    compute_with(b, &op_Convolve);
    Value *x = wants(b, 1) ? b->x[0] : NULL;
    Node *grad = emit_like(b, &op_ConvGrad, VALUES(emit_shape(b, b->x[0]), b->x[1], x, b->dy));
    give_output(b, 0, grad, 0);
    give_output(b, 1, grad, 1);
    Value *planes = EMIT(b, "Reshape", b->dy, EMIT_INTS(b, 0, 0, -1));
    if (wants(b, 2))
        give(b, 2,
             emit_reshape(b, emit_sum_to(b, planes, EMIT(b, "Unsqueeze", b->x[2], EMIT_INTS(b, 1))),
                          b->x[2]));
}
