// Keeps spelled-out normalisations in fp32, through their scale and shift.
//
// Exporters spell them in many ways, so this looks for what they all share: a statistic that is
// reduced from a tensor, and then meets that same tensor again, with nothing but elementwise
// arithmetic on the way to the reduction and back.
#include "ops/constant.h"
#include "passes/precision/steps.h"

// Real ones are far smaller. The bounds keep the search linear in the size of the graph.
enum { MAX_SOURCES = 12, MAX_DEPTH = 8, MAX_VISITS = 64, AFFINE_STEPS = 2 };

typedef struct Source {
    const Value *value;
    const struct Source *result; // what it is an operand of, one step nearer the reduction
} Source;

typedef struct {
    const Plan *plan;
    const char *detail;
    Source sources[MAX_SOURCES];
    int source_count, visits;
} Search;

static bool is_plumbing(const Node *node) {
    return op_has(node, OP_REARRANGES | OP_CONVERTS);
}

static bool is_link(const Search *search, const Node *node) {
    return node && (op_has(node, OP_ELEMENTWISE) || is_plumbing(node)) &&
           search->plan->definitions[node->outputs[0]->id];
}

static const Source *find_source(const Search *search, const Value *value) {
    for (int i = 0; i < search->source_count; i++)
        if (search->sources[i].value == value)
            return &search->sources[i];
    return NULL;
}

static void collect_sources(Search *search, const Value *reduced) {
    search->sources[search->source_count++] = (Source){reduced};
    for (int next = 0; next < search->source_count; next++) {
        const Node *node = search->sources[next].value->producer;
        for (size_t i = 0; is_link(search, node) && i < node->input_count; i++) {
            const Value *operand = node->inputs[i].value;
            if (operand && search->plan->definitions[operand->id] &&
                search->source_count < MAX_SOURCES && !value_literal_behind(operand) &&
                !find_source(search, operand))
                search->sources[search->source_count++] = (Source){operand, &search->sources[next]};
        }
    }
}

static void protect(const Search *search, const Node *node) {
    protect_node(search->plan, node, CAUSE_NORMALIZATION, search->detail);
}

// A parameter, or one that has been combined with the statistics, as Keras does with its shift.
static bool is_coefficient(const Value *value) {
    const Node *node = value->producer;
    return value_literal_behind(value) ||
           (node && op_has(node, OP_ELEMENTWISE) && node->input_count == 2 && node_input(node, 0) &&
            value_literal_behind(node_input(node, 0)));
}

// Returns whether a scale or a shift follows.
static bool protect_affine(Search *search, const Value *value, int steps) {
    bool found = false;
    FOR_USES(use, value) {
        const Node *node = use->node;
        if (steps == 0 || search->visits++ > MAX_VISITS)
            break;
        if (!is_link(search, node))
            continue;
        const Value *other = node->input_count == 2 ? node_input(node, use_index(use) == 0) : NULL;
        bool is_affine = !is_plumbing(node) && other && is_coefficient(other);
        if (!is_affine && !is_plumbing(node))
            continue;
        if (protect_affine(search, node->outputs[0], steps - is_affine) || is_affine) {
            protect(search, node);
            found = true;
        }
    }
    return found;
}

// Returns whether the statistic meets a source, and protects the way there.
static bool follow_statistic(Search *search, const Value *statistic, int depth) {
    bool found = false;
    FOR_USES(use, statistic) {
        const Node *node = use->node;
        if (depth > MAX_DEPTH || search->visits++ > MAX_VISITS)
            break;
        if (!is_link(search, node))
            continue;
        const Source *met = NULL;
        for (size_t i = 0; !met && !is_plumbing(node) && i < node->input_count; i++)
            met = find_source(search, node_input(node, i));
        if (met)
            protect_affine(search, node->outputs[0], AFFINE_STEPS);
        if (met || follow_statistic(search, node->outputs[0], depth + 1)) {
            protect(search, node);
            found = true;
        }
        for (; met && met->result; met = met->result)
            protect(search, met->result->value->producer);
    }
    return found;
}

void protect_normalizations(Plan *plan) {
    FOR_ALL_NODES(node, plan->model->graph) {
        if (!op_has(node, OP_REDUCES) || !plan->definitions[node->outputs[0]->id])
            continue;
        Search search = {plan, node_detail(plan, node)};
        collect_sources(&search, node->inputs[0].value);
        follow_statistic(&search, node->outputs[0], 0);
    }
}
