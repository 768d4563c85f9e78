// MatMul and Gemm.
#include "ops/linear/gemm.h"
#include "runtime/dnnl/kernel.h"
#include "runtime/dnnl/weights.h"

// Both operators, in oneDNN's terms: shapes of one rank, whose leading dims broadcast.
typedef struct {
    Shape a, b, result;
    bool turns_a, turns_b; // only for single matrices: they lie transposed
    bool is_gemm;
    bool adds_bias; // the primitive adds C, as a row, and that finishes the Gemm
} Problem;

static Desc matrix_desc(Builder *builder, DType dtype, Shape shape, bool is_turned) {
    return is_turned ? desc_strided(builder->arena, dtype, shape, (int64_t[]){1, shape.dims[0]})
                     : desc_dense(builder->arena, dtype, shape);
}

static Offer offer_matmul(Builder *builder, Desc a, Desc b, int64_t bias_columns, Desc result) {
    Desc bias = bias_columns ? desc_dense(builder->arena, DTYPE_F32, SHAPE(1, bias_columns)) : NULL;
    dnnl_primitive_desc_t made = NULL;
    dnnl_status_t status = dnnl_matmul_primitive_desc_create(
        &made, builder->backend->engine, a, b, bias, result, builder->backend->attributes);
    return offer_accept(builder, status, &made);
}

// ---- Half weights that no kernel reads. They are held transposed, so that a range of columns is
// a range of memory, and widened a tile of columns at a time.

typedef struct {
    Kernel base;
    Problem problem;
    const Packed *weights;
    int64_t tile_columns;
    Primitive whole_tile, last_tile;
    size_t tile_at;
} TiledKernel;

static void run_tiled(const Kernel *base, const OpCall *call, void *scratch) {
    const TiledKernel *kernel = (const TiledKernel *)base;
    const Problem *problem = &kernel->problem;
    int64_t depth = problem->b.dims[0], columns = problem->b.dims[1];
    void *tile = (char *)scratch + kernel->tile_at;
    for (int64_t first = 0; first < columns; first += kernel->tile_columns) {
        int64_t count = MIN(columns - first, kernel->tile_columns);
        half_widen(half_format(kernel->weights->dtype), tile,
                   (const uint16_t *)kernel->weights->data + first * depth,
                   (size_t)(count * depth));
        Argument arguments[] = {
            {DNNL_ARG_SRC, call->in[0]->data},
            {DNNL_ARG_WEIGHTS, tile},
            {DNNL_ARG_DST, (float *)call->out[0]->data + first},
            {DNNL_ARG_BIAS, problem->adds_bias ? (float *)call->in[2]->data + first : NULL}};
        primitive_run(first + count < columns ? &kernel->whole_tile : &kernel->last_tile, arguments,
                      COUNT_OF(arguments) - !problem->adds_bias, scratch);
    }
    if (problem->is_gemm && !problem->adds_bias)
        gemm_finish(call);
}

static Offer offer_tile(Builder *builder, const Problem *problem, int64_t columns) {
    Desc result = desc_strided(builder->arena, DTYPE_F32, SHAPE(problem->a.dims[0], columns),
                               (int64_t[]){problem->b.dims[1], 1});
    return offer_matmul(builder, matrix_desc(builder, DTYPE_F32, problem->a, problem->turns_a),
                        matrix_desc(builder, DTYPE_F32, SHAPE(problem->b.dims[0], columns), true),
                        problem->adds_bias ? columns : 0, result);
}

static const Kernel *tiled_kernel(Builder *builder, const Problem *problem, const Packed *weights) {
    enum { TILE_ELEMENTS = 1 << 17, FEWEST_COLUMNS = 64 };
    int64_t depth = problem->b.dims[0], columns = problem->b.dims[1];
    int64_t tile_columns =
        MIN(columns, MAX(TILE_ELEMENTS / depth / FEWEST_COLUMNS, 1) * FEWEST_COLUMNS);
    Offer whole = offer_tile(builder, problem, tile_columns);
    Offer last = offer_tile(builder, problem, (columns - 1) % tile_columns + 1);
    if (!whole || !last)
        return NULL;
    TiledKernel *kernel = NEW(builder->arena, TiledKernel);
    *kernel = (TiledKernel){.problem = *problem, .weights = weights, .tile_columns = tile_columns};
    kernel->whole_tile = primitive_new(builder, whole);
    kernel->last_tile = primitive_new(builder, last);
    kernel->tile_at = reserve_scratch(builder, (size_t)(tile_columns * depth) * sizeof(float));
    const char *name = arena_format(builder->arena, "onednn %s, %s weights widened by tiles",
                                    offer_name(whole), dtype_name(weights->dtype));
    kernel->base = (Kernel){name, builder->scratch_size, builder->packed_inputs, run_tiled};
    return &kernel->base;
}

// ---- Choosing the path.

// The layout that oneDNN prefers depends on the number of rows. Weights serve them all, so ask for
// a typical number. Null if there is no kernel for weights of this type.
static Desc preferred_layout(Builder *builder, Shape b, DType dtype) {
    enum { TYPICAL_ROWS = 128 };
    Arena *arena = builder->arena;
    Offer offer = offer_matmul(
        builder, desc_dense(arena, DTYPE_F32, SHAPE(TYPICAL_ROWS, b.dims[0])),
        desc_any(arena, dtype, b), 0, desc_dense(arena, DTYPE_F32, SHAPE(TYPICAL_ROWS, b.dims[1])));
    return offer ? offer_desc(offer, DNNL_ARG_WEIGHTS) : NULL;
}

// Null if oneDNN has no use for them.
static const Packed *pack_matrix(Builder *builder, Shape b, Desc plain) {
    const Packed *packed = weights_find(builder, 1, plain);
    DType dtype = builder->call->in[1]->dtype;
    Desc layout = packed ? packed->desc : preferred_layout(builder, b, dtype);
    // On AVX2, the kernel for half weights takes only whole vectors of columns.
    enum { VECTOR = 8 };
    if (!layout && b.dims[1] % VECTOR != 0)
        layout =
            preferred_layout(builder, SHAPE(b.dims[0], (b.dims[1] / VECTOR + 1) * VECTOR), dtype);
    if (!layout && dtype != DTYPE_F32 && preferred_layout(builder, b, DTYPE_F32))
        layout = matrix_desc(builder, DTYPE_F32, b, true);
    return layout ? weights_pack(builder, 1, plain, layout) : NULL;
}

// `weights` is the packed b, or null.
static const Kernel *whole_kernel(Builder *builder, Problem problem, const Packed *weights) {
    Arena *arena = builder->arena;
    Desc a = matrix_desc(builder, DTYPE_F32, problem.a, problem.turns_a);
    Desc b = matrix_desc(builder, DTYPE_F32, problem.b, problem.turns_b);
    Shape padded_result = problem.result;
    if (weights && weights->layout.shape.dims[1] > problem.b.dims[1]) {
        padded_result.dims[1] = weights->layout.shape.dims[1];
        problem.adds_bias = false; // it is too short for the padded rows
    }
    Offer offer = offer_matmul(
        builder, weights ? desc_dense(arena, DTYPE_F32, problem.a) : a, weights ? weights->desc : b,
        problem.adds_bias ? problem.b.dims[1] : 0, desc_dense(arena, DTYPE_F32, padded_result));
    Recipe recipe = {offer,
                     {{DNNL_ARG_SRC, 0, a},
                      {DNNL_ARG_WEIGHTS, 1, b, .packs = weights},
                      {problem.adds_bias ? DNNL_ARG_BIAS : 0, 2}},
                     desc_dense(arena, DTYPE_F32, problem.result),
                     .finish = problem.is_gemm && !problem.adds_bias ? gemm_finish : NULL};
    return kernel_new(builder, &recipe);
}

static const Kernel *product_kernel(Builder *builder, const Problem *problem) {
    enum { LEAST_PACKED = 1024 };
    const OpCall *call = builder->call;
    if (problem->b.rank > 2 || !input_is_weight(call, 1) ||
        shape_count(&problem->b) < LEAST_PACKED) {
        int64_t work = shape_count(&problem->result) * problem->a.dims[problem->a.rank - 1];
        bool has_halves = call->in[0]->dtype != DTYPE_F32 || call->in[1]->dtype != DTYPE_F32;
        // A decoder's single row meets a new shape with each token, and so would new code.
        bool pays = work >= LEAST_WORK && problem->a.dims[problem->a.rank - 2] > 1;
        return pays || has_halves ? whole_kernel(builder, *problem, NULL) : NULL;
    }
    const Packed *weights = pack_matrix(
        builder, problem->b, matrix_desc(builder, DTYPE_F32, problem->b, problem->turns_b));
    if (!weights)
        return NULL;
    if (desc_dtype(weights->desc) != weights->dtype && call->in[0]->dtype == DTYPE_F32)
        return tiled_kernel(builder, problem, weights);
    return whole_kernel(builder, *problem, weights);
}

const Kernel *matmul_kernel(Builder *builder) {
    MatMulLayout layout = matmul_layout(&builder->call->in[0]->shape, &builder->call->in[1]->shape);
    Problem problem = {0};
    for (int axis = 0; axis < layout.batch.shape.rank; axis++) {
        int64_t size = layout.batch.shape.dims[axis];
        if (size == 1)
            continue;
        shape_push(&problem.a, layout.batch.a_strides[axis] ? size : 1);
        shape_push(&problem.b, layout.batch.b_strides[axis] ? size : 1);
        shape_push(&problem.result, size);
    }
    shape_push(&problem.a, layout.rows);
    shape_push(&problem.a, layout.depth);
    shape_push(&problem.b, layout.depth);
    shape_push(&problem.b, layout.columns);
    shape_push(&problem.result, layout.rows);
    shape_push(&problem.result, layout.columns);
    return product_kernel(builder, &problem);
}

const Kernel *gemm_kernel(Builder *builder) {
    const OpCall *call = builder->call;
    Product product = gemm_product(call);
    const Tensor *c = call->in[2];
    bool adds_bias = c && attr_float(call->node, "alpha", 1) == 1 &&
                     attr_float(call->node, "beta", 1) == 1 &&
                     (shape_equal(&c->shape, &SHAPE(product.columns)) ||
                      shape_equal(&c->shape, &SHAPE(1, product.columns)));
    Problem problem = {.a = SHAPE(product.rows, product.depth),
                       .b = SHAPE(product.depth, product.columns),
                       .result = call->out[0]->shape,
                       .turns_a = product.a.column_stride != 1,
                       .turns_b = product.b.column_stride != 1,
                       .is_gemm = true,
                       .adds_bias = adds_bias};
    return product_kernel(builder, &problem);
}
