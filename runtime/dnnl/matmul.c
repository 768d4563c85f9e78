// Matrix products. A kernel serves every shape: each run pads its sizes to buckets if they vary,
// and finds the primitive for those in a cache that all nodes share.
#include <omp.h>

#include "base/budget.h"
#include "base/parallel.h"
#include "ops/fused/product.h"
#include "runtime/dnnl/kernels.h"

typedef struct {
    Kernel base;
    Multiplier multiplier;
    const Library *library;
    DType arithmetic;
    const Packed *weights; // may be null
    bool pads;
} ProductKernel;

static dnnl_status_t describe_matmul(const Problem *problem, dnnl_primitive_desc_t *made,
                                     const Desc *descs, Desc bias,
                                     const_dnnl_primitive_attr_t attributes) {
    return dnnl_matmul_primitive_desc_create(made, problem->engine, descs[FACTOR_A],
                                             descs[FACTOR_B], bias, descs[RESULT], attributes);
}

static Problem matmul_problem(dnnl_engine_t engine) {
    return (Problem){engine, .arguments = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST},
                     .weights = OPERANDS, .takes_bias = true, .describe = describe_matmul};
}

// The layout that oneDNN prefers depends on the number of rows. Weights serve them all, so this
// asks for a typical number.
static Implementation typical_product(Arena *arena, dnnl_engine_t engine, DType dtype, Shape b) {
    enum { TYPICAL_ROWS = 128 };
    Problem problem = matmul_problem(engine);
    problem.views[FACTOR_A] = view_dense(NULL, dtype, SHAPE(TYPICAL_ROWS, b.dims[0]));
    problem.views[FACTOR_B] = view_dense(NULL, dtype, b);
    problem.views[RESULT] = view_dense(NULL, dtype, SHAPE(TYPICAL_ROWS, b.dims[1]));
    problem.weights = FACTOR_B;
    Implementation chosen = operation_choose(arena, &problem).implementation;
    return implementation_is_fast(chosen) ? chosen : NULL;
}

const char *matmul_name(Arena *arena, dnnl_engine_t engine, DType dtype) {
    Implementation chosen = typical_product(arena, engine, dtype, SHAPE(256, 256));
    return chosen ? implementation_name(chosen) : NULL;
}

const Packed *pack_matrix(const KernelRequest *request) {
    const Library *library = request->state;
    bool is_transposed = false;
    const Literal *literal = request->weights && is_product(request->node)
                                 ? product_weights(request->node, &is_transposed)
                                 : NULL;
    if (!literal)
        return NULL;
    View plain = product_weights_view(literal, is_transposed);
    WeightSource source = {literal, plain,
                           request->arithmetic == DTYPE_F32 ? "onednn" : "onednn half"};
    Packed *packed = weights_find(request->weights, &source);
    Implementation typical =
        packed ? NULL
               : typical_product(request->arena, library->engine, request->arithmetic, plain.shape);
    if (typical) {
        Desc desc = desc_copy(library->arena, implementation_desc(typical, DNNL_ARG_WEIGHTS));
        Layout layout = desc_layout(desc);
        packed = weights_pack(request->weights, &source, literal->dtype, &layout);
        packed->description = desc;
    }
    return packed;
}

// ---- Finding the primitive

static int64_t size_for(const ProductKernel *kernel, int64_t size) {
    return kernel->pads ? bucket_size(size) : size;
}

// The matrix with these sizes. It keeps its strides only if those are as rare as its sizes.
static View padded(const ProductKernel *kernel, const View *given, DType dtype, int64_t rows,
                   int64_t columns, bool may_turn) {
    int inner = may_turn && given->strides[0] == 1 && given->strides[1] != 1 ? 0 : 1;
    View view = {NULL, dtype, SHAPE(rows, columns)};
    int64_t stride = given->strides[!inner];
    bool stays = given->dtype == dtype && shape_equal(&given->shape, &view.shape) &&
                 given->strides[inner] == 1 && stride >= view.shape.dims[inner] &&
                 stride == size_for(kernel, stride);
    view.strides[inner] = 1;
    view.strides[!inner] = stays ? stride : view.shape.dims[inner];
    return view;
}

static Problem problem_for(const ProductKernel *kernel, const View *given, const Packed *weights) {
    const Shape *b = &given[FACTOR_B].shape;
    int64_t rows = size_for(kernel, given[RESULT].shape.dims[0]);
    int64_t depth = weights ? b->dims[0] : size_for(kernel, b->dims[0]);
    int64_t columns = weights ? b->dims[1] : size_for(kernel, b->dims[1]);
    Problem problem = matmul_problem(kernel->library->engine);
    problem.views[FACTOR_A] =
        padded(kernel, &given[FACTOR_A], kernel->arithmetic, rows, depth, !weights);
    problem.views[FACTOR_B] =
        padded(kernel, &given[FACTOR_B], kernel->arithmetic, depth, columns, true);
    problem.views[RESULT] =
        padded(kernel, &given[RESULT], given[RESULT].dtype, rows, columns, false);
    problem.weights = weights ? FACTOR_B : OPERANDS;
    problem.weights_layout = weights ? weights->description : NULL;
    return problem;
}

static CacheKey key_of(Arena *arena, const Problem *problem, const Packed *weights) {
    CacheKey key = {0};
    const Epilogue *epilogue = problem->epilogue ? problem->epilogue : &(Epilogue){0};
    const int64_t figures[] = {parallel_threads(),
                               problem->accumulates,
                               epilogue->scale != NULL,
                               epilogue->bias != NULL,
                               epilogue->residual ? epilogue->residual->dtype : 0,
                               problem->epilogue && epilogue_has_relu(epilogue)};
    key_add_words(arena, &key, figures, COUNT_OF(figures));
    for (const View *view = problem->views; view < problem->views + OPERANDS; view++) {
        const int64_t words[] = {view->dtype, view->shape.dims[0], view->shape.dims[1],
                                 view->strides[0], view->strides[1]};
        key_add_words(arena, &key, words, COUNT_OF(words));
    }
    if (weights) {
        const Layout *layout = &weights->layout;
        key_add_words(arena, &key, layout->strides, 2);
        key_add_words(arena, &key, layout->block_axes, (size_t)layout->block_count);
        key_add_words(arena, &key, layout->block_sizes, (size_t)layout->block_count);
    }
    return key;
}

// It lasts as long as the arena.
static const Operation *operation_for(const ProductKernel *kernel, const Problem *problem,
                                      const Packed *weights, Arena *scratch) {
    CacheKey key = key_of(scratch, problem, weights);
    CacheEntry *entry = cache_find(kernel->library->products, 0, &key);
    if (!entry) {
        bool was_exempt = budget_exempt(true);
        Arena *arena = scratch_arena();
        Operation *operation = NEW(arena, Operation);
        *operation = operation_choose(scratch, problem);
        check_status(operation->implementation ? dnnl_success : dnnl_unimplemented, "multiply");
        operation_compile(arena, problem, operation, problem->weights_layout);
        entry = cache_add(kernel->library->products, 0, &key, arena, operation);
        budget_exempt(was_exempt);
    }
    arena_defer(scratch, entry_release, entry);
    return entry->item;
}

// ---- Running

static void run_product(const ProductKernel *kernel, const Product *product,
                        const Epilogue *epilogue, Arena *scratch) {
    Matrix c = {product->c, product->c_stride, 1};
    if (epilogue)
        c = (Matrix){epilogue->result.data, product->columns, 1, epilogue->result.dtype};
    View given[] = {matrix_view(product->a, product->rows, product->depth),
                    matrix_view(product->b, product->depth, product->columns),
                    matrix_view(c, product->rows, product->columns)};
    Problem problem = problem_for(kernel, given, kernel->weights);
    problem.epilogue = epilogue;
    problem.accumulates = product->accumulate;
    operation_run(operation_for(kernel, &problem, kernel->weights, scratch), given, kernel->weights,
                  epilogue, scratch);
}

static void multiply(const Multiplier *multiplier, const Product *product) {
    enum { LEAST_WORK = 512 }; // below which plain loops are done before oneDNN has started
    if (product_is_thin(product) ||
        product_work(product->rows, product->columns, product->depth) < LEAST_WORK) {
        matrix_multiply(NULL, product);
        return;
    }
    // A primitive is made for the threads that it will get: inside a parallel loop, one.
    int threads = parallel_threads();
    omp_set_num_threads(parallel_threads_available());
    Arena *scratch = scratch_arena();
    run_product((const void *)((const char *)multiplier - offsetof(ProductKernel, multiplier)),
                product, NULL, scratch);
    arena_free(scratch);
    omp_set_num_threads(threads);
}

static void run_kernel(const Kernel *base, const OpCall *call) {
    const ProductKernel *kernel = (const ProductKernel *)base;
    if (is_product(call->node)) {
        ProductTask task = product_open(call);
        if (shape_count(&task.batch.shape) == 1) {
            run_product(kernel, &task.first, &task.epilogue, call->scratch);
            product_close(&task);
            return;
        }
    }
    run_with_multiplier(call, &kernel->multiplier);
}

const Kernel *product_kernel(const KernelRequest *request) {
    Library *library = request->state;
    const char **name = &library->matmul_names[request->arithmetic];
    if (!*name)
        *name = matmul_name(library->arena, library->engine, request->arithmetic);
    if (!*name)
        return NULL;
    ProductKernel *kernel = NEW(request->arena, ProductKernel);
    const Packed *weights = pack_matrix(request);
    *kernel = (ProductKernel){{arena_format(request->arena, "onednn %s", *name),
                               weights ? INPUT(LAYER_WEIGHTS) : 0, run_kernel},
                              {multiply},
                              library,
                              request->arithmetic,
                              weights,
                              request->lengths_vary};
    return &kernel->base;
}
