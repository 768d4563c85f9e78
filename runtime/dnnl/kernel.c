#include "runtime/dnnl/kernel.h"

#include <stdatomic.h>

#include "base/parallel.h"
#include "base/vectorize.h"
#include "runtime/dnnl/reorder.h"
#include "runtime/dnnl/weights.h"

// ---- An input on its way to the primitive: packed or passed, perhaps widened, perhaps reordered.

typedef struct {
    int argument;
    size_t input;
    const Packed *packed;
    bool widens;
    Reorder reorder;
    size_t widened_at, reordered_at;
} Operand;

static Operand operand_new(Builder *builder, Offer offer, const Binding *binding) {
    Operand operand = {binding->argument, binding->input};
    Desc wanted = offer_desc(offer, binding->argument);
    Desc from = binding->plain ? binding->plain : wanted;
    DType dtype = builder->call->in[binding->input]->dtype;
    if (dtype != DTYPE_F32 || (binding->packs && input_is_weight(builder->call, binding->input))) {
        // Another shape may have chosen another layout. Reordering in each run then takes a
        // little time, where a second copy would double the memory.
        operand.packed = weights_pack(builder, binding->input, from, wanted);
        from = operand.packed->desc;
        operand.widens = dtype != desc_dtype(wanted);
        if (operand.widens)
            operand.widened_at =
                reserve_scratch(builder, (size_t)operand.packed->layout.size * sizeof(float));
    }
    operand.reorder = reorder_new(builder, wanted, from);
    if (reorder_is_needed(&operand.reorder))
        operand.reordered_at = reserve_scratch(builder, dnnl_memory_desc_get_size(wanted));
    return operand;
}

static Argument operand_load(const Operand *operand, const OpCall *call, char *scratch) {
    const Packed *packed = operand->packed;
    const void *data = packed ? packed->data : call->in[operand->input]->data;
    if (packed && operand->widens) {
        half_widen(half_format(packed->dtype), scratch + operand->widened_at, data,
                   (size_t)packed->layout.size);
        data = scratch + operand->widened_at;
    }
    if (reorder_is_needed(&operand->reorder)) {
        reorder_run(&operand->reorder, scratch + operand->reordered_at, data, scratch);
        data = scratch + operand->reordered_at;
    }
    return (Argument){operand->argument, data};
}

// ---- Values for which a primitive gives other results than ONNX asks for.

typedef struct {
    const float *values;
    Domain domain;
    atomic_bool has_outlier;
} Search;

VECTORIZED static void search_range(void *context, int64_t begin, int64_t end) {
    Search *search = context;
    const float *values = search->values;
    Domain domain = search->domain;
    int all_inside = 1;
    for (int64_t i = begin; i < end; i++)
        all_inside &= (values[i] >= domain.low) & (values[i] <= domain.high);
    if (!all_inside)
        search->has_outlier = true;
}

static bool is_in_domain(const Tensor *tensor, Domain domain) {
    if (domain.low == domain.high)
        return true;
    Search search = {tensor->data, domain, false};
    parallel_for(tensor_count(tensor), grain_for(1), search_range, &search);
    return !search.has_outlier;
}

// ---- The kernel.

typedef struct {
    Kernel base;
    Primitive primitive;
    VEC(Operand) operands;
    Reorder result_reorder;
    size_t result_at;
    Domain domain;
    void (*finish)(const OpCall *call);
} PrimitiveKernel;

static void run_kernel(const Kernel *base, const OpCall *call, void *scratch) {
    const PrimitiveKernel *kernel = (const PrimitiveKernel *)base;
    if (!is_in_domain(call->in[0], kernel->domain)) {
        call->node->def->run(call);
        return;
    }
    Argument arguments[MAX_ARGUMENTS];
    size_t count = kernel->operands.count;
    for (size_t i = 0; i < count; i++)
        arguments[i] = operand_load(&kernel->operands.items[i], call, scratch);
    bool reorders = reorder_is_needed(&kernel->result_reorder);
    void *result = reorders ? (char *)scratch + kernel->result_at : call->out[0]->data;
    arguments[count] = (Argument){DNNL_ARG_DST, result};
    primitive_run(&kernel->primitive, arguments, count + 1, scratch);
    if (reorders)
        reorder_run(&kernel->result_reorder, call->out[0]->data, result, scratch);
    if (kernel->finish)
        kernel->finish(call);
}

// Such as "onednn brdgmm_dw:avx2, fp16 weights widened".
static const char *kernel_name(Arena *arena, const PrimitiveKernel *kernel) {
    Text name = text_new(arena);
    text_add(&name, "onednn %s", offer_name(kernel->primitive.offer));
    for (size_t i = 0; i < kernel->operands.count; i++) {
        const Operand *operand = &kernel->operands.items[i];
        if (operand->packed)
            text_add(&name, ", %s weights%s%s", dtype_name(operand->packed->dtype),
                     operand->widens ? " widened" : "",
                     reorder_is_needed(&operand->reorder) ? " reordered" : "");
    }
    return name.chars;
}

const Kernel *kernel_new(Builder *builder, const Recipe *recipe) {
    if (!recipe->offer)
        return NULL;
    PrimitiveKernel *kernel = NEW(builder->arena, PrimitiveKernel);
    *kernel = (PrimitiveKernel){.primitive = primitive_new(builder, recipe->offer),
                                .domain = recipe->domain,
                                .finish = recipe->finish};
    for (const Binding *binding = recipe->inputs; binding->argument; binding++)
        if (builder->call->in[binding->input])
            PUSH(builder->arena, kernel->operands, operand_new(builder, recipe->offer, binding));
    if (recipe->plain_result) {
        Desc result = offer_desc(recipe->offer, DNNL_ARG_DST);
        kernel->result_reorder = reorder_new(builder, recipe->plain_result, result);
        if (reorder_is_needed(&kernel->result_reorder))
            kernel->result_at = reserve_scratch(builder, dnnl_memory_desc_get_size(result));
    }
    kernel->base = (Kernel){kernel_name(builder->arena, kernel), builder->scratch_size,
                            builder->packed_inputs, run_kernel};
    return &kernel->base;
}
