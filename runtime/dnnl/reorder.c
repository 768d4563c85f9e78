#include "runtime/dnnl/reorder.h"

// Where oneDNN generates no code for it, its reorder takes tens of nanoseconds an element.
Reorder reorder_new(Arena *arena, dnnl_engine_t engine, Desc to, Desc from) {
    Reorder reorder = {.dtype = desc_dtype(to), .to = desc_layout(to), .from = desc_layout(from)};
    reorder.is_needed = !layouts_agree(&reorder.to, &reorder.from);
    if (!reorder.is_needed)
        return reorder;
    dnnl_primitive_desc_t made = NULL;
    Implementation chosen = implementation_adopt(
        arena,
        dnnl_reorder_primitive_desc_create(&made, from, engine, to, engine, attributes_new(arena)),
        &made);
    if (desc_dtype(from) == reorder.dtype && implementation_is_fast(chosen))
        reorder.primitive = primitive_new(arena, engine, chosen);
    return reorder;
}

void reorder_run(const Reorder *reorder, void *to, const void *from, Arena *scratch) {
    if (reorder->primitive.handle) {
        Argument arguments[] = {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}};
        primitive_run(&reorder->primitive, arguments, COUNT_OF(arguments), scratch);
        return;
    }
    View plain = view_dense(NULL, reorder->dtype, reorder->to.shape);
    plain.data = arena_buffer(scratch, (size_t)shape_count(&plain.shape), dtype_size(plain.dtype));
    layout_copy(&reorder->from, from, &plain, false);
    layout_clear_padding(&reorder->to, reorder->dtype, to);
    layout_copy(&reorder->to, to, &plain, true);
}
