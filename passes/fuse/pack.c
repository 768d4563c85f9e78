// Packing the layers' weights. They keep their type, and each is packed once however many layers
// share it. The model's file is read in slabs and let go of, so it is not resident beside the copy.
#include "base/budget.h"
#include "base/parallel.h"
#include "ops/product/blocked.h"
#include "passes/fuse/fuse.h"

enum { SLAB_ELEMENTS = 1 << 17 };

typedef struct {
    const Literal *source;
    // The source as [columns, depth / taps, taps], or without taps as [depth, columns].
    int64_t depth, columns, taps;
    Literal *packed;
    int64_t first_slab, slabs;
} Job;

typedef struct {
    Arena *arena;
    const StripKernel *kernel;
    Map packed; // values, by their source and the way that it is read
    VEC(Job) jobs;
    int64_t slab_count;
} Packer;

// ---- Copying

// A slab is whole rows of the source, and whole panels where those rows are columns.
static int64_t slab_rows(const Packer *packer, const Job *job) {
    int64_t unit = job->taps ? packer->kernel->panel_width : 2;
    return MAX(SLAB_ELEMENTS / (job->taps ? job->depth : job->columns) / unit, 1) * unit;
}

static void pack_slab(const Packer *packer, const Job *job, int64_t slab, Arena *scratch) {
    int64_t row_size = job->taps ? job->depth : job->columns, step = slab_rows(packer, job);
    int64_t first = slab * step, rows = MIN(job->source->count / row_size - first, step);
    DType dtype = job->source->dtype;
    void *elements = arena_buffer(scratch, (size_t)(rows * row_size), dtype_size(dtype));
    void *panels = (void *)job->packed->bytes.data;
    literal_read(job->source, first * row_size, rows * row_size, elements);
    if (!job->taps)
        panels_pack(packer->kernel, panels, job->depth, (Matrix){elements, row_size, 1, dtype},
                    (Block){first, rows, 0, job->columns});
    for (int64_t tap = 0; tap < job->taps; tap++) {
        int64_t inputs = job->depth / job->taps;
        Matrix from = matrix_from((Matrix){elements, 1, row_size, dtype}, tap, 0);
        from.row_stride = job->taps;
        panels_pack(packer->kernel, panels, job->depth, from,
                    (Block){tap * inputs, inputs, first, rows});
    }
}

static void pack_slabs(void *context, int64_t begin, int64_t end) {
    const Packer *packer = context;
    Arena *scratch = scratch_arena();
    for (size_t i = 0; i < packer->jobs.count; i++) {
        const Job *job = &packer->jobs.items[i];
        for (int64_t slab = MAX(begin - job->first_slab, 0);
             slab < MIN(end - job->first_slab, job->slabs); slab++) {
            budget_check();
            pack_slab(packer, job, slab, scratch);
            arena_reset(scratch);
        }
    }
    arena_free(scratch);
}

// One allocation for all, so that it can have huge pages.
static void pack_all(Packer *packer, Arena *arena) {
    size_t size = 0;
    for (size_t i = 0; i < packer->jobs.count; i++)
        size += packer->jobs.items[i].packed->bytes.size + BUFFER_ALIGNMENT;
    const uint8_t *memory = arena_buffer(arena, size, 1);
    for (size_t i = 0; i < packer->jobs.count; i++) {
        Bytes *bytes = &packer->jobs.items[i].packed->bytes;
        bytes->data = memory;
        memory += (bytes->size / BUFFER_ALIGNMENT + 1) * BUFFER_ALIGNMENT;
    }
    parallel_for(packer->slab_count, 4, pack_slabs, packer);
}

// ---- Describing the copies

// Their bytes come later.
static Literal *panels_for(Packer *packer, const Node *layer, const Literal *source) {
    Job job = {source, source->count / layer_channels(layer), layer_channels(layer)};
    job.taps =
        layer->def == &op_FusedConv ? job.depth / source->dims[1] : attr_int(layer, "transB", 0);
    int64_t dims[] = {panels_in(packer->kernel, job.columns), job.depth,
                      packer->kernel->panel_width};
    Arena *arena = layer->graph->model->arena;
    job.packed = NEW(arena, Literal);
    *job.packed = (Literal){source->dtype, source->dtype, COUNT_OF(dims),
                            arena_copy(arena, dims, COUNT_OF(dims), sizeof *dims),
                            dims_count(dims, COUNT_OF(dims))};
    job.packed->bytes.size = literal_size(job.packed);
    job.first_slab = packer->slab_count;
    job.slabs = ((job.taps ? job.columns : job.depth) - 1) / slab_rows(packer, &job) + 1;
    packer->slab_count += job.slabs;
    PUSH(packer->arena, packer->jobs, job);
    return job.packed;
}

// These are few, so they are widened.
static Literal *depthwise_weights(const Node *layer, const Literal *source) {
    Arena *scratch = scratch_arena();
    int64_t channels = layer_channels(layer), taps = source->count / channels;
    float *given = NEW_ARRAY(scratch, float, source->count),
          *turned = NEW_ARRAY(scratch, float, source->count);
    literal_read_floats(source, 0, source->count, given);
    best_strip_kernel()->copy(turned, channels, matrix_by_columns(given, taps), taps, channels);
    Literal *literal =
        literal_new(layer->graph->model->arena, DTYPE_F32, 2, (int64_t[]){taps, channels}, turned);
    arena_free(scratch);
    return literal;
}

static Value *packed_weights(Packer *packer, const Node *layer) {
    const Value *weights = node_input(layer, LAYER_WEIGHTS);
    const char *key = arena_format(packer->arena, "%u %s %d", (unsigned)weights->id, layer->op_type,
                                   (int)attr_int(layer, "transB", 0));
    Value *packed = map_get(&packer->packed, key);
    if (packed)
        return packed;
    const Literal *literal = layer->def == &op_FusedDepthwiseConv
                                 ? depthwise_weights(layer, weights->initializer)
                                 : panels_for(packer, layer, weights->initializer);
    packed = value_derived(weights->graph, weights, "packed", tensor_type(literal->dtype));
    graph_add_initializer(weights->graph, packed, literal);
    map_put(packer->arena, &packer->packed, key, packed);
    return packed;
}

void pack_weights(Model *model) {
    Packer packer = {scratch_arena(), best_strip_kernel()};
    FOR_ALL_NODES(node, model->graph)
        if (is_layer(node))
            node_set_input(node, LAYER_WEIGHTS, packed_weights(&packer, node));
    pack_all(&packer, model->arena);
    arena_free(packer.arena);
}
