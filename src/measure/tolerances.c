#include "measure/tolerances.h"

static const double FP16_TOLERANCE = 1e-2, BF16_TOLERANCE = 8e-2;

typedef enum { NO_MATCH, MATCHES_ALL, MATCHES_GLOB, MATCHES_NAME } Strength;

static Strength match(const Tolerance *tolerance, const char *name) {
    if (!tolerance->outputs)
        return MATCHES_ALL;
    if (same(tolerance->outputs, name))
        return MATCHES_NAME;
    return glob_matches(tolerance->outputs, name) ? MATCHES_GLOB : NO_MATCH;
}

static void require_match(const Tolerance *tolerance, const Graph *graph) {
    Nearest nearest = {tolerance->outputs};
    for (size_t i = 0; i < graph->results->input_count; i++) {
        if (match(tolerance, graph->outputs[i].value->name))
            return;
        nearest_offer(&nearest, graph->outputs[i].value->name);
    }
    if (nearest.best)
        fail("--tolerance names '%s', which matches no output; did you mean %s?",
             tolerance->outputs, nearest.best);
}

// As among rules, the strongest match wins, and then the last given.
static double tolerance_of(const char *name, const MeasureOptions *options, double fallback) {
    Strength best = MATCHES_ALL;
    for (size_t i = 0; i < options->tolerances.count; i++) {
        Strength strength = match(&options->tolerances.items[i], name);
        fallback = strength >= best ? options->tolerances.items[i].value : fallback;
        best = MAX(best, strength);
    }
    return fallback;
}

Tolerances tolerances_for(Arena *arena, const Graph *graph, DType half,
                          const ampc_options *options) {
    for (size_t i = 0; i < options->measure.tolerances.count; i++)
        require_match(&options->measure.tolerances.items[i], graph);
    double usual = half == DTYPE_BF16 ? BF16_TOLERANCE : FP16_TOLERANCE, strictest = usual;
    double *values = NEW_ARRAY(arena, double, graph->results->input_count);
    for (size_t i = 0; i < graph->results->input_count; i++) {
        values[i] = tolerance_of(graph->outputs[i].value->name, &options->measure, usual);
        strictest = i == 0 ? values[i] : MIN(strictest, values[i]);
    }
    return (Tolerances){values, strictest};
}
