#include "runtime/dnnl/primitive.h"

#include <dnnl_debug.h>

_Static_assert(MAX_RANK <= DNNL_MAX_NDIMS, "oneDNN can describe every shape");

size_t reserve_scratch(Builder *builder, size_t size) {
    size_t offset = builder->scratch_size;
    builder->scratch_size += (size + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
    return offset;
}

void check_status(dnnl_status_t status, const char *action) {
    if (status == dnnl_out_of_memory)
        fail_no_memory();
    if (status != dnnl_success)
        fail_as(STATUS_INTERNAL, "oneDNN could not %s: %s", action, dnnl_status2str(status));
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

Desc desc_strided(Arena *arena, DType dtype, Shape shape, const int64_t *strides) {
    dnnl_dims_t all_strides = {0};
    memcpy(all_strides, strides, (size_t)shape.rank * sizeof *strides);
    dnnl_memory_desc_t made = NULL;
    dnnl_status_t status = dnnl_memory_desc_create_with_strides(&made, shape.rank, shape.dims,
                                                                data_type(dtype), all_strides);
    return own_desc(arena, status, &made);
}

Desc desc_dense(Arena *arena, DType dtype, Shape shape) {
    int64_t strides[MAX_RANK];
    shape_strides(&shape, strides);
    return desc_strided(arena, dtype, shape, strides);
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

// ---- Offers

const char *offer_name(Offer offer) {
    const char *name = NULL;
    dnnl_primitive_desc_query(offer, dnnl_query_impl_info_str, 0, (void *)&name);
    // In "conv:any+jit:avx2", the first only hands the work to the second.
    const char *plus = name ? strrchr(name, '+') : NULL;
    return plus ? plus + 1 : name ? name : "";
}

static void destroy_offer(void *offer) {
    dnnl_primitive_desc_destroy(offer);
}

Offer offer_accept(Builder *builder, dnnl_status_t status, dnnl_primitive_desc_t *made) {
    if (status == dnnl_unimplemented || status == dnnl_invalid_arguments)
        return NULL;
    check_status(status, "find an implementation");
    arena_defer(builder->arena, destroy_offer, *made);
    const char *name = offer_name(*made);
    return strstr(name, "ref") || strstr(name, ":any") ? NULL : *made;
}

Desc offer_desc(Offer offer, int argument) {
    return dnnl_primitive_desc_query_md(offer, dnnl_query_exec_arg_md, argument);
}

// ---- Primitives

static void destroy_primitive(void *handle) {
    dnnl_primitive_destroy(handle);
}

Primitive primitive_new(Builder *builder, Offer offer) {
    Primitive primitive = {offer, builder->backend->engine};
    check_status(dnnl_primitive_create(&primitive.handle, offer), "generate a kernel");
    arena_defer(builder->arena, destroy_primitive, primitive.handle);
    primitive.scratch_at =
        reserve_scratch(builder, dnnl_memory_desc_get_size(offer_desc(offer, DNNL_ARG_SCRATCHPAD)));
    return primitive;
}

// Streams and memory objects are mutable, and cheap, so each run has its own.
void primitive_run(const Primitive *primitive, const Argument *arguments, size_t count,
                   void *scratch) {
    dnnl_stream_t stream = NULL;
    dnnl_status_t status = dnnl_stream_create(&stream, primitive->engine, dnnl_stream_in_order);
    Argument scratchpad = {DNNL_ARG_SCRATCHPAD, (char *)scratch + primitive->scratch_at};
    dnnl_exec_arg_t bound[MAX_ARGUMENTS + 1] = {{0}};
    for (size_t i = 0; i <= count && status == dnnl_success; i++) {
        Argument argument = i < count ? arguments[i] : scratchpad;
        bound[i].arg = argument.argument;
        status = dnnl_memory_create(&bound[i].memory, offer_desc(primitive->offer, bound[i].arg),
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
