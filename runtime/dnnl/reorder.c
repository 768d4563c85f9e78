#include "runtime/dnnl/reorder.h"

Reorder reorder_new(Builder *builder, Desc to, Desc from) {
    Layout to_layout = layout_of(to), from_layout = layout_of(from);
    Reorder reorder = {.dtype = desc_dtype(to)};
    if (layouts_agree(&to_layout, &from_layout))
        return reorder;
    if (reorder.dtype == DTYPE_F32 && desc_dtype(from) == DTYPE_F32) {
        const Backend *backend = builder->backend;
        dnnl_primitive_desc_t made = NULL;
        dnnl_status_t status = dnnl_reorder_primitive_desc_create(
            &made, from, backend->engine, to, backend->engine, backend->attributes);
        Offer offer = offer_accept(builder, status, &made);
        if (offer)
            return (Reorder){.primitive = primitive_new(builder, offer)};
    }
    reorder.relayout = relayout_new(builder->arena, &to_layout, &from_layout, NULL);
    if (to_layout.size > shape_count(&to_layout.shape))
        reorder.padded_size = dnnl_memory_desc_get_size(to);
    return reorder;
}

void reorder_run(const Reorder *reorder, void *to, const void *from, char *scratch) {
    if (reorder->relayout) {
        memset(to, 0, reorder->padded_size);
        relayout_run(reorder->relayout, reorder->dtype, to, from);
    } else {
        Argument arguments[] = {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}};
        primitive_run(&reorder->primitive, arguments, COUNT_OF(arguments), scratch);
    }
}
