#include "runtime/dnnl/operation.h"

#include <math.h>

#include "runtime/dnnl/code_cache.h"
#include "runtime/isa.h"

// ---- Choosing

static void destroy_post_ops(void *post_ops) {
    dnnl_post_ops_destroy(post_ops);
}

static Desc channel_vector(Arena *arena, const View *result) {
    Shape shape = result->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axis == 1 ? shape.dims[axis] : 1;
    View vector = view_dense(NULL, DTYPE_F32, shape);
    return desc_of_view(arena, &vector);
}

// Returns the argument that its operand is.
static int add_binary(dnnl_post_ops_t post_ops, dnnl_alg_kind_t algorithm, Desc operand) {
    int position = dnnl_post_ops_len(post_ops);
    check_status(dnnl_post_ops_append_binary(post_ops, algorithm, operand), "fuse an epilogue");
    return DNNL_ARG_ATTR_MULTIPLE_POST_OP(position) | DNNL_ARG_SRC_1;
}

// oneDNN's own Relu and Clip turn NaN into a number, and its GELU and Swish turn infinity into NaN.
// An ELU with a factor of 0 does neither, and adding 0 clears the sign of its zeros.
static void add_relu(dnnl_post_ops_t post_ops) {
    check_status(dnnl_post_ops_append_eltwise(post_ops, dnnl_eltwise_elu, 0, 0), "fuse a Relu");
    check_status(dnnl_post_ops_append_eltwise(post_ops, dnnl_eltwise_linear, 1, 0), "fuse a Relu");
}

// oneDNN is fast for fp32 and for the factors' own type alone.
static DType usable_type(const Problem *problem, DType dtype) {
    return dtype == problem->views[FACTOR_A].dtype ? dtype : DTYPE_F32;
}

static const_dnnl_primitive_attr_t fuse(Arena *arena, const Problem *problem,
                                        Operation *operation) {
    dnnl_post_ops_t post_ops = NULL;
    check_status(dnnl_post_ops_create(&post_ops), "fuse an epilogue");
    arena_defer(arena, destroy_post_ops, post_ops);
    if (problem->accumulates)
        check_status(dnnl_post_ops_append_sum(post_ops, 1, 0, dnnl_data_type_undef), "accumulate");
    const Epilogue *epilogue = operation->fused ? problem->epilogue : &(Epilogue){0};
    const View *result = &problem->views[RESULT];
    if (epilogue->scale)
        operation->scale_argument =
            add_binary(post_ops, dnnl_binary_mul, channel_vector(arena, result));
    if (epilogue->bias)
        operation->bias_argument =
            problem->takes_bias && !epilogue->scale
                ? DNNL_ARG_BIAS
                : add_binary(post_ops, dnnl_binary_add, channel_vector(arena, result));
    if (epilogue->residual) {
        operation->residual = *result;
        // Its dilated depthwise kernel misreads an fp16 one.
        DType given = epilogue->residual->dtype;
        operation->residual.dtype = given == DTYPE_F16 ? DTYPE_F32 : usable_type(problem, given);
        operation->residual_argument =
            add_binary(post_ops, dnnl_binary_add, desc_of_view(arena, &operation->residual));
    }
    if (operation->fused == FUSES_RELU)
        add_relu(post_ops);
    dnnl_primitive_attr_t attributes = attributes_new(arena);
    check_status(dnnl_primitive_attr_set_post_ops(attributes, post_ops), "fuse an epilogue");
    return attributes;
}

static Operation operation_fusing(Arena *arena, const Problem *problem, FusedPart fused) {
    Operation operation = {
        .fused = fused, .accumulates = problem->accumulates, .weights = problem->weights};
    Desc descs[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) {
        View *view = &operation.views[i];
        *view = problem->views[i];
        bool is_unfinished = !fused && problem->epilogue && epilogue_is_affine(problem->epilogue);
        if (i == RESULT)
            view->dtype = is_unfinished ? DTYPE_F32 : usable_type(problem, view->dtype);
        descs[i] = i != problem->weights     ? desc_of_view(arena, view)
                   : problem->weights_layout ? problem->weights_layout
                                             : desc_any(arena, view->dtype, view->shape);
        operation.arguments[i] = problem->arguments[i];
    }
    const_dnnl_primitive_attr_t attributes = fuse(arena, problem, &operation);
    const View *result = &problem->views[RESULT];
    Shape row =
        result->shape.rank > 2 ? SHAPE(result->shape.dims[1]) : SHAPE(1, result->shape.dims[1]);
    View bias = view_dense(NULL, DTYPE_F32, row);
    dnnl_primitive_desc_t made = NULL;
    dnnl_status_t status = problem->describe(
        problem, &made, descs,
        operation.bias_argument == DNNL_ARG_BIAS ? desc_of_view(arena, &bias) : NULL, attributes);
    operation.implementation = implementation_adopt(arena, status, &made);
    return operation;
}

Operation operation_choose(Arena *arena, const Problem *problem) {
    const Epilogue *epilogue = problem->epilogue;
    // The way to keep NaN has been checked on x86-64's vector kernels alone.
    bool has_relu = epilogue && epilogue_has_relu(epilogue) && isa_in_use() >= ISA_AVX2;
    if (has_relu || (epilogue && epilogue_is_affine(epilogue))) {
        Operation fused = operation_fusing(arena, problem, has_relu ? FUSES_RELU : FUSES_AFFINE);
        if (implementation_is_fast(fused.implementation))
            return fused;
    }
    return operation_fusing(arena, problem, FUSES_NOTHING);
}

void operation_compile(Arena *arena, const Problem *problem, Operation *operation, Desc packed) {
    code_cache_expect(operation);
    operation->primitive = primitive_new(arena, problem->engine, operation->implementation);
    operation->implementation = operation->primitive.implementation;
    if (problem->weights == OPERANDS)
        return;
    Desc blocked =
        implementation_desc(operation->implementation, problem->arguments[problem->weights]);
    Desc plain = packed ? packed : desc_of_view(arena, &operation->views[problem->weights]);
    operation->reorder = problem->weights == RESULT
                             ? reorder_new(arena, problem->engine, plain, blocked)
                             : reorder_new(arena, problem->engine, blocked, plain);
}

// ---- Running

static bool lies_like(const View *given, const View *wanted) {
    bool agrees = given->dtype == wanted->dtype && shape_equal(&given->shape, &wanted->shape);
    for (int axis = 0; axis < given->shape.rank; axis++)
        agrees &= given->strides[axis] == wanted->strides[axis] || given->shape.dims[axis] == 1;
    return agrees;
}

static View in_scratch(View view, Arena *scratch) {
    int64_t span = 1;
    for (int axis = 0; axis < view.shape.rank; axis++)
        span += (view.shape.dims[axis] - 1) * view.strides[axis];
    view.data = arena_buffer(scratch, (size_t)span, dtype_size(view.dtype));
    return view;
}

// The given elements, lying as is wanted.
static void *staged(const View *wanted, const View *given, Arena *scratch) {
    if (lies_like(given, wanted))
        return given->data;
    View copy = in_scratch(*wanted, scratch);
    view_copy(&copy, given);
    return copy.data;
}

static const void *load_factor(const Operation *operation, int which, const View *given,
                               const Packed *packed, Arena *scratch) {
    const View *wanted = &operation->views[which];
    const void *data = packed ? packed->data : staged(wanted, given, scratch);
    if (packed && packed->dtype != wanted->dtype) {
        void *wide = arena_buffer(scratch, (size_t)packed->layout.size, dtype_size(wanted->dtype));
        convert_elements(wanted->dtype, wide, packed->dtype, data, packed->layout.size);
        data = wide;
    }
    if (which != operation->weights || !operation->reorder.is_needed)
        return data;
    void *blocked =
        arena_buffer(scratch, (size_t)operation->reorder.to.size, dtype_size(wanted->dtype));
    reorder_run(&operation->reorder, blocked, data, scratch);
    return blocked;
}

static const void *load_vector(const Operation *operation, const Tensor *vector, Arena *scratch) {
    View given = view_dense(vector->data, DTYPE_F32, SHAPE(tensor_count(vector)));
    View wanted = view_dense(NULL, DTYPE_F32, SHAPE(operation->views[RESULT].shape.dims[1]));
    return staged(&wanted, &given, scratch);
}

// Adds the arguments for the fused part of the epilogue, and returns the rest of that.
static Epilogue pass_epilogue(const Operation *operation, Epilogue epilogue, View result,
                              Argument **next, Arena *scratch) {
    if (operation->fused == FUSES_NOTHING)
        return epilogue;
    if (epilogue.scale)
        *(*next)++ =
            (Argument){operation->scale_argument, load_vector(operation, epilogue.scale, scratch)};
    if (epilogue.bias)
        *(*next)++ =
            (Argument){operation->bias_argument, load_vector(operation, epilogue.bias, scratch)};
    if (epilogue.residual) {
        result.data = epilogue.residual->data;
        result.dtype = epilogue.residual->dtype;
        *(*next)++ = (Argument){operation->residual_argument,
                                staged(&operation->residual, &result, scratch)};
    }
    epilogue.scale = epilogue.bias = epilogue.residual = NULL;
    epilogue.low = operation->fused == FUSES_RELU ? -INFINITY : epilogue.low;
    return epilogue;
}

void operation_run(const Operation *operation, const View *given, const Packed *packed,
                   const Epilogue *epilogue, Arena *scratch) {
    // The task's sums, and the primitive's, which may be padded.
    View sums = given[RESULT], own = operation->views[RESULT];
    if (sums.dtype != own.dtype) {
        sums.dtype = own.dtype;
        sums = in_scratch(sums, scratch);
    }
    own.data = lies_like(&sums, &own)   ? sums.data
               : operation->accumulates ? staged(&own, &sums, scratch)
                                        : in_scratch(own, scratch).data;
    bool unblocks = operation->weights == RESULT && operation->reorder.is_needed;
    Desc written = implementation_desc(operation->implementation, operation->arguments[RESULT]);
    void *target =
        unblocks ? arena_buffer(scratch, dnnl_memory_desc_get_size(written), 1) : own.data;

    Argument arguments[MAX_ARGUMENTS] = {{operation->arguments[RESULT], target}},
             *next = arguments + 1;
    for (int i = FACTOR_A; i <= FACTOR_B; i++)
        *next++ = (Argument){
            operation->arguments[i],
            load_factor(operation, i, &given[i], i == FACTOR_B ? packed : NULL, scratch)};
    Epilogue rest = epilogue ? pass_epilogue(operation, *epilogue, given[RESULT], &next, scratch)
                             : (Epilogue){0};
    primitive_run(&operation->primitive, arguments, (size_t)(next - arguments), scratch);

    if (unblocks)
        reorder_run(&operation->reorder, own.data, target, scratch);
    if (own.data != sums.data)
        view_copy(&sums, &own);
    if (epilogue)
        epilogue_finish_all(&rest, &(Tensor){.dtype = sums.dtype, rest.result.shape, sums.data});
}
