#include "runtime/dnnl/reorder.h"

// Where oneDNN generates no code for it, its reorder takes tens of nanoseconds an element.
Reorder reorder_new(Arena *arena, dnnl_engine_t engine, Desc to, Desc from) {
    Reorder reorder = {.dtype = desc_dtype(to), .to = desc_layout(to)};
    Layout from_layout = desc_layout(from);
    if (layouts_agree(&reorder.to, &from_layout))
        return reorder;
    dnnl_primitive_desc_t made = NULL;
    Implementation chosen = implementation_adopt(
        arena,
        dnnl_reorder_primitive_desc_create(&made, from, engine, to, engine, attributes_new(arena)),
        &made);
    if (desc_dtype(from) == reorder.dtype && implementation_is_fast(chosen))
        reorder.primitive = primitive_new(arena, engine, chosen);
    else
        reorder.relayout = relayout_new(arena, &reorder.to, &from_layout);
    return reorder;
}

void reorder_run(const Reorder *reorder, void *to, const void *from, Arena *scratch) {
    if (reorder->relayout) {
        layout_clear_padding(&reorder->to, reorder->dtype, to);
        relayout_run(reorder->relayout, reorder->dtype, to, from);
    } else {
        Argument arguments[] = {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}};
        primitive_run(&reorder->primitive, arguments, COUNT_OF(arguments), scratch);
    }
}
