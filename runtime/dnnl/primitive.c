#include "runtime/dnnl/primitive.h"

#include <dnnl_debug.h>

_Static_assert(MAX_RANK == DNNL_MAX_NDIMS, "oneDNN can describe every shape");

void check_status(dnnl_status_t status, const char *action) {
    if (status == dnnl_out_of_memory)
        fail_no_memory();
    if (status != dnnl_success)
        fail_as(STATUS_INTERNAL, "oneDNN could not %s: %s", action, dnnl_status2str(status));
}

static void destroy_engine(void *engine) {
    dnnl_engine_destroy(engine);
}

dnnl_engine_t engine_new(Arena *arena) {
    dnnl_engine_t engine = NULL;
    check_status(dnnl_engine_create(&engine, dnnl_cpu, 0), "start");
    arena_defer(arena, destroy_engine, engine);
    return engine;
}

static void destroy_attributes(void *attributes) {
    dnnl_primitive_attr_destroy(attributes);
}

dnnl_primitive_attr_t attributes_new(Arena *arena) {
    dnnl_primitive_attr_t attributes = NULL;
    check_status(dnnl_primitive_attr_create(&attributes), "start");
    arena_defer(arena, destroy_attributes, attributes);
    check_status(dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user),
                 "start");
    // ONEDNN_DEFAULT_FPMATH_MODE would otherwise let it compute fp32 nodes in a half type.
    check_status(dnnl_primitive_attr_set_fpmath_mode(attributes, dnnl_fpmath_mode_strict), "start");
    return attributes;
}

// ---- Descriptors

static dnnl_data_type_t data_type(DType dtype) {
    return dtype == DTYPE_F16 ? dnnl_f16 : dtype == DTYPE_BF16 ? dnnl_bf16 : dnnl_f32;
}

DType desc_dtype(Desc desc) {
    dnnl_data_type_t type = dnnl_f32;
    check_status(dnnl_memory_desc_query(desc, dnnl_query_data_type, &type), "tell a type");
    return type == dnnl_f16 ? DTYPE_F16 : type == dnnl_bf16 ? DTYPE_BF16 : DTYPE_F32;
}

static void destroy_desc(void *desc) {
    dnnl_memory_desc_destroy(desc);
}

static Desc own_desc(Arena *arena, dnnl_status_t status, dnnl_memory_desc_t *made) {
    check_status(status, "describe a tensor");
    arena_defer(arena, destroy_desc, *made);
    return *made;
}

Desc desc_of_view(Arena *arena, const View *view) {
    dnnl_memory_desc_t made = NULL;
    dnnl_status_t status = dnnl_memory_desc_create_with_strides(
        &made, view->shape.rank, view->shape.dims, data_type(view->dtype), view->strides);
    return own_desc(arena, status, &made);
}

Desc desc_any(Arena *arena, DType dtype, Shape shape) {
    dnnl_memory_desc_t made = NULL;
    dnnl_status_t status = dnnl_memory_desc_create_with_tag(&made, shape.rank, shape.dims,
                                                            data_type(dtype), dnnl_format_tag_any);
    return own_desc(arena, status, &made);
}

Desc desc_copy(Arena *arena, Desc desc) {
    dnnl_memory_desc_t made = NULL;
    return own_desc(arena, dnnl_memory_desc_clone(&made, desc), &made);
}

static void query(Desc desc, dnnl_query_t what, void *result) {
    check_status(dnnl_memory_desc_query(desc, what, result), "tell a layout");
}

static void query_list(Desc desc, dnnl_query_t what, int64_t *list, int count) {
    const dnnl_dims_t *answer = NULL;
    query(desc, what, (void *)&answer);
    memcpy(list, *answer, (size_t)count * sizeof *list);
}

Layout desc_layout(Desc desc) {
    Layout layout = {.size =
                         (int64_t)(dnnl_memory_desc_get_size(desc) / dtype_size(desc_dtype(desc)))};
    query(desc, dnnl_query_ndims_s32, &layout.shape.rank);
    query_list(desc, dnnl_query_dims, layout.shape.dims, layout.shape.rank);
    query_list(desc, dnnl_query_strides, layout.strides, layout.shape.rank);
    query(desc, dnnl_query_inner_nblks_s32, &layout.block_count);
    query_list(desc, dnnl_query_inner_idxs, layout.block_axes, layout.block_count);
    query_list(desc, dnnl_query_inner_blks, layout.block_sizes, layout.block_count);
    return layout;
}

// ---- Implementations

static void destroy_implementation(void *implementation) {
    dnnl_primitive_desc_destroy(implementation);
}

Implementation implementation_adopt(Arena *arena, dnnl_status_t status,
                                    dnnl_primitive_desc_t *made) {
    if (status == dnnl_unimplemented || status == dnnl_invalid_arguments)
        return NULL;
    check_status(status, "find an implementation");
    arena_defer(arena, destroy_implementation, *made);
    return *made;
}

const char *implementation_name(Implementation implementation) {
    const char *name = NULL;
    dnnl_primitive_desc_query(implementation, dnnl_query_impl_info_str, 0, (void *)&name);
    // In "conv:any+jit:avx2", the first only hands the work to the second.
    const char *plus = name ? strrchr(name, '+') : NULL;
    return plus ? plus + 1 : name ? name : "";
}

bool implementation_is_fast(Implementation implementation) {
    const char *name = implementation ? implementation_name(implementation) : NULL;
    return name && !strstr(name, "ref") && !strstr(name, ":any");
}

Desc implementation_desc(Implementation implementation, int argument) {
    return dnnl_primitive_desc_query_md(implementation, dnnl_query_exec_arg_md, argument);
}

// ---- Primitives

static void destroy_primitive(void *handle) {
    dnnl_primitive_destroy(handle);
}

Primitive primitive_new(Arena *arena, dnnl_engine_t engine, Implementation implementation) {
    Primitive primitive = {.engine = engine};
    check_status(dnnl_primitive_create(&primitive.handle, implementation), "generate a kernel");
    arena_defer(arena, destroy_primitive, primitive.handle);
    check_status(dnnl_primitive_get_primitive_desc(primitive.handle, &primitive.implementation),
                 "generate a kernel");
    return primitive;
}

// Streams and memory objects are mutable, and cheap, so each run has its own.
void primitive_run(const Primitive *primitive, const Argument *arguments, size_t count,
                   Arena *scratch) {
    Desc room = implementation_desc(primitive->implementation, DNNL_ARG_SCRATCHPAD);
    Argument scratchpad = {DNNL_ARG_SCRATCHPAD,
                           arena_buffer(scratch, dnnl_memory_desc_get_size(room), 1)};
    dnnl_stream_t stream = NULL;
    dnnl_status_t status = dnnl_stream_create(&stream, primitive->engine, dnnl_stream_in_order);
    dnnl_exec_arg_t bound[MAX_ARGUMENTS + 1] = {{0}};
    for (size_t i = 0; i <= count && status == dnnl_success; i++) {
        Argument argument = i < count ? arguments[i] : scratchpad;
        bound[i].arg = argument.argument;
        status = dnnl_memory_create(&bound[i].memory,
                                    implementation_desc(primitive->implementation, bound[i].arg),
                                    primitive->engine, (void *)argument.data);
    }
    if (status == dnnl_success)
        status = dnnl_primitive_execute(primitive->handle, stream, (int)count + 1, bound);
    if (status == dnnl_success)
        status = dnnl_stream_wait(stream);
    for (size_t i = 0; i <= count; i++)
        dnnl_memory_destroy(bound[i].memory);
    dnnl_stream_destroy(stream);
    check_status(status, "run a kernel");
}
