#include "ops/fused/product_sum.h"

#include "ops/floats.h"

typedef struct {
    Schema schema; // which a node keeps even if it stays only to give its shape
    OpDef def;
    Terms terms;
} ProductSum;

static const Terms *terms_in(const OpCall *call) {
    return &((const ProductSum *)call->node->def->schema)->terms;
}

static const Tensor *addend_of(const OpCall *call) {
    size_t i = (size_t)terms_in(call)->count * TERM_INPUTS;
    return i < call->input_count ? call->in[i] : NULL;
}

// A term as a call of its own. Its result is fp32, and has its shape but no data.
static const OpCall *open_term(const OpCall *call, int i) {
    struct {
        OpCall call;
        const Tensor *in[OP_PORTS];
        Tensor *out[OP_PORTS], result;
    } *term = arena_array(call->scratch, 1, sizeof *term);
    term->call =
        (OpCall){terms_in(call)->nodes[i],      term->in, term->out, TERM_INPUTS, 1, call->scratch,
                 .multiplier = call->multiplier};
    memcpy(term->in, call->in + (size_t)i * TERM_INPUTS, TERM_INPUTS * sizeof *term->in);
    term->out[0] = &term->result;
    term->result.dtype = DTYPE_F32;
    term->call.node->def->shape(&term->call);
    return &term->call;
}

static void shape_sum(const OpCall *call) {
    Shape shape = addend_of(call) ? addend_of(call)->shape : (Shape){0};
    for (int i = 0; i < terms_in(call)->count; i++)
        shape = shape_broadcast(&shape, &open_term(call, i)->out[0]->shape);
    call->out[0]->shape = shape;
}

static void run_sum(const OpCall *call) {
    Formula add = op_find("", "Add")->formula(call);
    const Tensor *total = addend_of(call);
    Tensor sums = floats_tensor(call->scratch, call->out[0]->shape);
    for (int i = 0, count = terms_in(call)->count; i < count; i++) {
        const OpCall *term = open_term(call, i);
        *term->out[0] = floats_tensor(call->scratch, term->out[0]->shape);
        product_run(term);
        if (total)
            apply_to(i + 1 < count ? &sums : call->out[0], (const Tensor *[]){total, term->out[0]},
                     2, add);
        total = total ? &sums : term->out[0];
    }
}

bool product_sum_open(const OpCall *call, ProductSumTask *task) {
    const Tensor *result = call->out[0], *addend = addend_of(call);
    task->count = terms_in(call)->count;
    for (int i = 0; i < task->count; i++) {
        const OpCall *term = open_term(call, i);
        if (tensor_count(term->out[0]) != tensor_count(result))
            return false;
        *term->out[0] = (Tensor){.dtype = result->dtype, term->out[0]->shape, result->data};
        ProductTask own = product_open(term);
        task->products[i] = own.first;
        if (shape_count(&own.batch.shape) != 1 || own.first.rows != task->products[0].rows)
            return false;
        if (i == 0 || own.epilogue.bias)
            task->epilogue = own.epilogue;
    }
    task->epilogue.residual = addend;
    return !addend || tensor_count(addend) == tensor_count(result);
}

static const OpDef op_FusedProductSum = {AMPC_OP("FusedProductSum", "", "A"),
                                         .traits = OP_ANY_FLOATS | OP_MULTIPLIES,
                                         .shape = shape_sum, .run = run_sum};

const Terms *terms_of(const Node *node) {
    return node->def && node->def->run == run_sum ? &((const ProductSum *)node->def->schema)->terms
                                                  : NULL;
}

const OpDef *product_sum_new(Arena *arena, const Terms *terms) {
    ProductSum *sum = NEW(arena, ProductSum);
    *sum = (ProductSum){*op_FusedProductSum.schema, op_FusedProductSum, *terms};
    sum->def.schema = &sum->schema;
    Text inputs = text_new(arena);
    for (int i = 0; i < terms->count; i++) {
        const OpDef *def = terms->nodes[i]->def;
        text_add(&inputs, "%.*s", TERM_INPUTS, def->schema->inputs);
        sum->def.factor_inputs |= def->factor_inputs << i * TERM_INPUTS;
        sum->def.shape_inputs |= def->shape_inputs << i * TERM_INPUTS;
    }
    text_add(&inputs, "a");
    sum->schema.inputs = inputs.chars;
    return &sum->def;
}
