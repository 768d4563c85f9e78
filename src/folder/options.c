// One set of options serves all the models, though a rule or a glob may concern only one of them.
#include <unistd.h>

#include "compile/convert.h"
#include "folder/folder.h"

// For each of the options' items: whether some model has taken it.
typedef struct {
    bool *rules, *half_inputs, *half_outputs, *tolerances;
} Taken;

static bool names_port(const char *glob, const ampc_port *ports, size_t count, bool floats_only) {
    for (size_t i = 0; i < count; i++)
        if ((!floats_only || dtype_in((DType)ports[i].dtype, MIXED_FLOATS)) &&
            glob_matches(glob, ports[i].name))
            return true;
    return false;
}

static size_t output_count(const ampc_model *model) {
    return model->ir->graph->results->input_count;
}

static Patterns share_globs(Arena *arena, const Patterns *all, const ampc_port *ports, size_t count,
                            bool *taken) {
    Patterns own = {0};
    for (size_t i = 0; i < all->count; i++)
        if (names_port(all->items[i], ports, count, true)) {
            PUSH(arena, own, all->items[i]);
            taken[i] = true;
        }
    return own;
}

static void share_policy(Arena *arena, Member *member, const Policy *all, const Taken *taken) {
    const ampc_model *model = member->model;
    Policy *own = &member->options.policy;
    own->half_inputs = share_globs(arena, &all->half_inputs, model->inputs.items,
                                   model->inputs.count, taken->half_inputs);
    own->half_outputs = share_globs(arena, &all->half_outputs, model->outputs, output_count(model),
                                    taken->half_outputs);
    const bool *matches = all->rules.count ? matching_rules(arena, model, &member->options) : NULL;
    own->rules = (Policy){0}.rules;
    for (size_t i = 0; i < all->rules.count; i++)
        if (all->rules.items[i].is_literal || matches[i]) {
            PUSH(arena, own->rules, all->rules.items[i]);
            taken->rules[i] = true;
        }
}

// The data of sub/model.onnx is sub/model, sub/model.npz or sub/model.npy. Null if there is none.
static const char *data_for(Arena *arena, const Member *member, const char *folder) {
    static const char *const SUFFIXES[] = {"", ".npz", ".npy"};
    const char *found = NULL;
    int stem = (int)(strlen(member->name) - strlen(".onnx"));
    for (size_t i = 0; i < COUNT_OF(SUFFIXES); i++) {
        const char *path = arena_format(arena, "%s/%.*s%s", path_without_slash(arena, folder), stem,
                                        member->name, SUFFIXES[i]);
        if (access(path, F_OK) != 0)
            continue;
        if (found)
            fail("both %s and %s are data for %s; remove one", found, path, member->name);
        found = path;
    }
    return found;
}

static void share_measuring(Arena *arena, Member *member, const MeasureOptions *all, bool *taken) {
    MeasureOptions *own = &member->options.measure;
    own->calibrate = all->calibrate ? data_for(arena, member, all->calibrate) : NULL;
    own->tolerances = (MeasureOptions){0}.tolerances;
    bool lacks_data = all->calibrate && !own->calibrate;
    for (size_t i = 0; i < all->tolerances.count; i++) {
        const Tolerance *tolerance = &all->tolerances.items[i];
        if (tolerance->outputs && !names_port(tolerance->outputs, member->model->outputs,
                                              output_count(member->model), false))
            continue;
        taken[i] = true;
        if (!lacks_data || own->probe != PROBE_NEVER)
            PUSH(arena, own->tolerances, *tolerance);
    }
    if (lacks_data && own->tolerances.count)
        own->probe = PROBE_ALWAYS; // which then aims at them
}

static void require_some_data(const Contents *contents, const ampc_options *options) {
    const char *data = options->measure.calibrate, *first = contents->models.items[0]->name;
    if (access(data, F_OK) != 0)
        fail_errno("cannot read %s", data);
    bool has_any = false;
    for (size_t i = 0; i < contents->models.count; i++)
        has_any |= contents->models.items[i]->options.measure.calibrate != NULL;
    int stem = (int)(strlen(first) - strlen(".onnx"));
    if (!has_any)
        fail_as(STATUS_USAGE,
                "each model of a folder has its own inputs, so --calibrate takes a folder with "
                "data named after the models, but %s has no %.*s.npz, %.*s/ or the like",
                data, stem, first, stem, first);
    for (size_t i = 0; i < contents->models.count; i++)
        if (!contents->models.items[i]->options.measure.calibrate)
            send_note(options, "%s has no data for %s, which is converted without", data,
                      contents->models.items[i]->name);
}

typedef enum { OPERATORS, NODES, INPUTS, OUTPUTS } NameKind;

static void offer_names(Nearest *nearest, const ampc_model *model, NameKind names) {
    const Graph *graph = model->ir->graph;
    for (size_t i = 0; names == INPUTS && i < model->inputs.count; i++)
        if (dtype_in((DType)model->inputs.items[i].dtype, MIXED_FLOATS))
            nearest_offer(nearest, model->inputs.items[i].name);
    for (size_t i = 0; names == OUTPUTS && i < output_count(model); i++)
        nearest_offer(nearest, model->outputs[i].name);
    if (names == OPERATORS || names == NODES)
        FOR_ALL_NODES(node, graph)
            nearest_offer(nearest, names == NODES ? node_label(node) : node->op_type);
}

static _Noreturn void fail_unmatched(const Contents *contents, const char *flag,
                                     const char *pattern, const char *noun, NameKind names) {
    Nearest nearest = {pattern};
    for (size_t i = 0; i < contents->models.count; i++)
        offer_names(&nearest, contents->models.items[i]->model, names);
    bool is_near =
        nearest.best && !same(nearest.best, pattern) && nearest.distance <= strlen(pattern) / 2;
    fail("%s matches no %s of any model in %s%s", flag, noun, contents->path,
         is_near ? arena_format(contents->arena, "; did you mean %s%s?",
                                names == NODES ? "node:" : "", nearest.best)
                 : "");
}

static void require_globs_taken(const Contents *contents, const Patterns *globs, const bool *taken,
                                NameKind names) {
    const char *noun = names == INPUTS ? "input" : "output";
    for (size_t i = 0; i < globs->count; i++)
        if (!taken[i])
            fail_unmatched(contents,
                           arena_format(contents->arena, "--half-%ss %s", noun, globs->items[i]),
                           globs->items[i], arena_format(contents->arena, "fp32 %s", noun), names);
}

static void require_taken(const Contents *contents, const ampc_options *options,
                          const Taken *taken) {
    const Policy *policy = &options->policy;
    for (size_t i = 0; i < policy->rules.count; i++) {
        const Rule *rule = &policy->rules.items[i];
        if (!taken->rules[i])
            fail_unmatched(contents, rule_text(contents->arena, rule), rule->pattern,
                           rule->names_nodes ? "node" : "operator",
                           rule->names_nodes ? NODES : OPERATORS);
    }
    require_globs_taken(contents, &policy->half_inputs, taken->half_inputs, INPUTS);
    require_globs_taken(contents, &policy->half_outputs, taken->half_outputs, OUTPUTS);
    for (size_t i = 0; i < options->measure.tolerances.count; i++) {
        const char *outputs = options->measure.tolerances.items[i].outputs;
        if (!taken->tolerances[i])
            fail_unmatched(contents, arena_format(contents->arena, "--tolerance for '%s'", outputs),
                           outputs, "output", OUTPUTS);
    }
}

void share_options(const Contents *contents, const ampc_options *options) {
    Arena *arena = contents->arena;
    const Policy *policy = &options->policy;
    Taken taken = {NEW_ARRAY(arena, bool, policy->rules.count),
                   NEW_ARRAY(arena, bool, policy->half_inputs.count),
                   NEW_ARRAY(arena, bool, policy->half_outputs.count),
                   NEW_ARRAY(arena, bool, options->measure.tolerances.count)};
    for (size_t i = 0; i < contents->models.count; i++) {
        Member *member = contents->models.items[i];
        member->options = *options;
        share_policy(arena, member, policy, &taken);
        share_measuring(arena, member, &options->measure, taken.tolerances);
    }
    require_taken(contents, options, &taken);
    if (options->measure.calibrate)
        require_some_data(contents, options);
}
