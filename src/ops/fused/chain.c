#include "ops/fused/chain.h"

#include "ops/floats.h"

enum { VALUES = MAX_OPERANDS + MOST_LINKS };

typedef struct {
    Schema schema; // which a node keeps even if it stays only to give its shape
    OpDef def;
    int count;
    Link links[MOST_LINKS];
} Chain;

static const Chain *chain_of(const OpCall *call) {
    return (const Chain *)call->node->def->schema;
}

// A link as a call of its own.
typedef struct {
    OpCall call;
    const Tensor *in[OP_PORTS];
    Tensor *out[OP_PORTS];
} LinkCall;

// `values` are numbered as a link's operands are. This gives link `i` its shape there.
static const OpCall *open_link(LinkCall *part, const OpCall *call, Tensor *values, int i) {
    const Link *link = &chain_of(call)->links[i];
    *part = (LinkCall){{link->node, part->in, part->out, link->count, 1, call->scratch},
                       .out = {&values[MAX_OPERANDS + i]}};
    for (size_t k = 0; k < link->count; k++)
        part->in[k] = link->operands[k] == NO_OPERAND ? NULL : &values[link->operands[k]];
    *part->out[0] = (Tensor){.dtype = DTYPE_F32};
    link->node->def->shape(&part->call);
    return &part->call;
}

static void shape_chain(const OpCall *call) {
    Tensor values[VALUES];
    LinkCall part;
    for (size_t k = 0; k < call->input_count; k++)
        values[k] = *call->in[k];
    for (int i = 0; i < chain_of(call)->count; i++)
        call->out[0]->shape = open_link(&part, call, values, i)->out[0]->shape;
}

// ---- A program for one row. Its registers are the mapping's operands, and then its own rows.

// No more values wait than the links so far have made, nor than the others can read.
enum { MOST_ROWS = ((LINK_OPERANDS - 1) * MOST_LINKS + 1) / LINK_OPERANDS };

typedef struct {
    RowFunction *function;
    double alpha, beta;
    int count, sources[LINK_OPERANDS], target;
} Instruction;

typedef struct {
    Instruction code[MOST_LINKS];
    int count, operands;
    int registers[VALUES]; // by value; NO_OPERAND until it has one
    Mapping mapping;
} RowProgram;

static void run_row(const Row *row) {
    const RowProgram *program = row->context;
    _Alignas(BUFFER_ALIGNMENT) float rows[MOST_ROWS][ROW_LENGTH];
    Row part = {.count = row->count};
    for (const Instruction *at = program->code, *last = at + program->count - 1; at <= last; at++) {
        for (int k = 0; k < at->count; k++)
            part.in[k] = at->sources[k] < MAX_OPERANDS ? row->in[at->sources[k]]
                                                       : rows[at->sources[k] - MAX_OPERANDS];
        part.out = at == last ? row->out : rows[at->target - MAX_OPERANDS];
        part.alpha = at->alpha;
        part.beta = at->beta;
        at->function(&part);
    }
}

// The first row whose value no link after link `i` reads, so that few are in the cache.
static int free_register(const RowProgram *program, const Chain *chain, int i) {
    uint32_t taken = (1U << MAX_OPERANDS) - 1;
    for (const Link *link = &chain->links[i + 1]; link < chain->links + chain->count; link++)
        for (size_t k = 0; k < link->count; k++)
            if (link->operands[k] != NO_OPERAND && program->registers[link->operands[k]] >= 0)
                taken |= 1U << program->registers[link->operands[k]];
    return __builtin_ctz(~taken);
}

// Returns false if the mapping has no room for the link's operands.
static bool add_link(RowProgram *program, const Chain *chain, int i, const OpCall *call) {
    Formula formula = call->node->def->formula(call);
    Instruction *next = &program->code[program->count++];
    *next = (Instruction){fused_function(&formula), formula.alpha, formula.beta};
    for (size_t k = 0; k < call->input_count; k++) {
        int *source = call->in[k] ? &program->registers[chain->links[i].operands[k]] : NULL;
        if (source && *source == NO_OPERAND) {
            if (program->operands == MAX_OPERANDS)
                return false;
            program->mapping.in[program->operands] = call->in[k];
            program->mapping.takes[program->operands] = DTYPE_F32;
            *source = program->operands++;
        }
        if (source)
            next->sources[next->count++] = *source;
    }
    next->target = program->registers[MAX_OPERANDS + i] = free_register(program, chain, i);
    program->mapping.cost += 1 + formula.cost;
    return true;
}

// A link whose result is broadcast later runs by itself first, and so does each if `runs_apart`.
static bool run_links(const OpCall *call, bool runs_apart) {
    const Chain *chain = chain_of(call);
    Tensor values[VALUES];
    RowProgram program = {.mapping = {run_row, .gives = DTYPE_F32, .context = &program}};
    for (size_t k = 0; k < call->input_count; k++)
        values[k] = *call->in[k];
    for (int k = 0; k < VALUES; k++)
        program.registers[k] = NO_OPERAND;
    for (int i = 0; i < chain->count; i++) {
        LinkCall part;
        const OpCall *link = open_link(&part, call, values, i);
        Tensor *result = link->out[0];
        if (runs_apart || tensor_count(result) < tensor_count(call->out[0])) {
            *result =
                i + 1 < chain->count ? floats_tensor(call->scratch, result->shape) : *call->out[0];
            link->node->def->run(link);
        } else if (!add_link(&program, chain, i, link)) {
            return false;
        }
    }
    for (int k = 0; k < VALUES; k++) // Clip's bounds may have any rank
        if (program.registers[k] != NO_OPERAND && tensor_count(&values[k]) == 1)
            values[k].shape.rank = 0;
    if (!runs_apart)
        map_elements(call->out[0], &program.mapping);
    return true;
}

// With one element, an exponent could be a link's result, and Pow's formula must see its value.
static void run_chain(const OpCall *call) {
    if (tensor_count(call->out[0]) == 1 || !run_links(call, false))
        run_links(call, true);
}

static const OpDef op_FusedElementwise = {AMPC_OP("FusedElementwise", "A*", "A"),
                                          .traits = OP_ELEMENTWISE | OP_ANY_FLOATS,
                                          .shape = shape_chain, .run = run_chain};

const OpDef *chain_new(Arena *arena, const Link *links, int count) {
    Chain *chain = NEW(arena, Chain);
    *chain = (Chain){*op_FusedElementwise.schema, op_FusedElementwise, count};
    chain->def.schema = &chain->schema;
    memcpy(chain->links, links, (size_t)count * sizeof *links);
    return &chain->def;
}
