// RotaryEmbedding: turns pairs of features by angles that depend on the token's position.
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ops/floats.h"
#include "ops/gradient.h"
#include "ops/temporal/heads.h"

enum { IN_X, IN_COS, IN_SIN, IN_POSITIONS };

typedef struct {
    const OpCall *call;
    Heads x;
    int64_t pairs;
    bool is_interleaved;
    float sign; // of the angles: the gradient, which has the attribute `inverse`, turns back
    int64_t table_rows;       // of `pairs` each
    const int64_t *positions; // each token's row; null if the rows are in the tokens' order
    int64_t sample_stride;    // in tokens; 0 if all samples share their positions
} Rotation;

// With `fits_table`, which expansions set, the table's width gives what the attributes leave open.
static int64_t stated_size(const OpCall *call) {
    const Shape *table = &call->in[IN_COS]->shape;
    int64_t stated = attr_int(call->node, "rotary_embedding_dim", 0);
    return !stated && attr_int(call->node, "fits_table", 0) && table->rank == 2 ? 2 * table->dims[1]
                                                                                : stated;
}

static Heads heads_to_turn(const OpCall *call) {
    const Tensor *x = call->in[IN_X];
    const int64_t *dims = x->shape.dims, size = stated_size(call);
    if (attr_int(call->node, "fits_table", 0) && !attr_int(call->node, "num_heads", 0) &&
        x->shape.rank == 3 && size > 0 && dims[2] % size == 0)
        return (Heads){x->data, dims[0], dims[2] / size, dims[1], size, size, dims[2]};
    return heads_of("X", x, call->node, "num_heads");
}

static Rotation rotation_of(const OpCall *call) {
    Heads x = heads_to_turn(call);
    int64_t turned = stated_size(call) ? stated_size(call) : x.size;
    if (turned < 0 || turned > x.size || turned % 2 != 0)
        fail("the rotated size must be even and at most the head size %" PRId64 ", not %" PRId64,
             x.size, turned);

    const Tensor *cosines = call->in[IN_COS], *positions = call->in[IN_POSITIONS];
    expect_rank("cos_cache", cosines, positions ? 2 : 3);
    const Shape *tokens = positions ? &positions->shape : &cosines->shape;
    int64_t samples = tokens->rank > 0 && tokens->dims[0] == 1 ? 1 : x.batch;
    Shape table = positions ? SHAPE(cosines->shape.dims[0], turned / 2)
                            : SHAPE(samples, x.length, turned / 2);
    expect_shape("position_ids", positions, SHAPE(samples, x.length));
    expect_shape("cos_cache", cosines, table);
    expect_shape("sin_cache", call->in[IN_SIN], table);
    return (Rotation){
        .call = call,
        .x = x,
        .pairs = turned / 2,
        .is_interleaved = attr_int(call->node, "interleaved", 0) != 0,
        .sign = attr_int(call->node, "inverse", 0) ? -1 : 1,
        .table_rows = shape_span(&table, 0, table.rank - 1),
        .positions = positions ? positions->data : NULL,
        .sample_stride = samples == 1 ? 0 : x.length,
    };
}

static void shape_rotary(const OpCall *call) {
    rotation_of(call);
    shape_like_input(call);
}

VECTORIZED static void rotate_vector(const Rotation *rotation, float *restrict y, const float *x,
                                     const float *cosines, const float *sines) {
    int64_t pairs = rotation->pairs;
    if (rotation->is_interleaved) {
        for (int64_t i = 0; i < pairs; i++) {
            y[2 * i] = cosines[i] * x[2 * i] - sines[i] * x[2 * i + 1];
            y[2 * i + 1] = sines[i] * x[2 * i] + cosines[i] * x[2 * i + 1];
        }
    } else {
        for (int64_t i = 0; i < pairs; i++) {
            y[i] = cosines[i] * x[i] - sines[i] * x[pairs + i];
            y[pairs + i] = sines[i] * x[i] + cosines[i] * x[pairs + i];
        }
    }
    for (int64_t i = 2 * pairs; i < rotation->x.size; i++)
        y[i] = x[i];
}

static void rotate_tokens(void *context, int64_t begin, int64_t end) {
    const Rotation *rotation = context;
    const OpCall *call = rotation->call;
    int64_t size = rotation->x.size, pairs = rotation->pairs;
    Arena *arena = scratch_arena();
    float *buffers = floats_new(arena, 2 * size + 2 * pairs);
    float *cosines = buffers + 2 * size, *sines = cosines + pairs;
    for (int64_t token = begin; token < end; token++) {
        int64_t sample = token / rotation->x.length, position = token % rotation->x.length;
        int64_t row = sample * rotation->sample_stride + position;
        row = rotation->positions ? rotation->positions[row] : row;
        if (row < 0 || row >= rotation->table_rows)
            fail("position %" PRId64 " is out of range for a cache of %" PRId64 " positions", row,
                 rotation->table_rows);
        floats_copy(cosines, call->in[IN_COS], row * pairs, pairs);
        floats_copy(sines, call->in[IN_SIN], row * pairs, pairs);
        for (int64_t i = 0; i < pairs; i++)
            sines[i] *= rotation->sign;
        for (int64_t head = 0; head < rotation->x.heads; head++) {
            int64_t first = head_offset(&rotation->x, sample, head, position);
            float *y = floats_target(call->out[0], first, buffers + size);
            rotate_vector(rotation, y, floats_read(call->in[IN_X], first, size, buffers), cosines,
                          sines);
            floats_write(call->out[0], first, size, y);
        }
    }
    arena_free(arena);
}

static void run_rotary(const OpCall *call) {
    Rotation rotation = rotation_of(call);
    parallel_for(rotation.x.batch * rotation.x.length,
                 grain_for(rotation.x.heads * rotation.x.size), rotate_tokens, &rotation);
}

static void rotary_gradient(Backward *b) {
    Value *turned =
        EMIT(b, "RotaryEmbedding", b->dy, b->x[IN_COS], b->x[IN_SIN], b->x[IN_POSITIONS]);
    give(b, IN_X, with_int(with_attributes(b, turned), "inverse", 1));
}

const OpDef op_RotaryEmbedding = {
    "RotaryEmbedding",           .traits = OP_ANY_FLOATS,
    .precision = CLASS_FOLLOW,   .shape = shape_rotary,
    .run = run_rotary,           .types = MIXED_FLOATS | ONLY(DTYPE_I64),
    .gradient = rotary_gradient, .fixed_inputs = INPUT(IN_COS) | INPUT(IN_SIN)};
