// The verdict on a comparison, and its diagnosis.
#include "check/comparison.h"
#include "check/fault.h"
#include "check/same_text.h"

static void put_diagnosis(Arena *arena, json_t *report, const Comparison *comparison) {
    const Trace *trace = &comparison->trace;
    if (trace->failure)
        put_text(report, "failure", trace->failure);
    Fault fault = find_fault(trace, comparison->half, comparison->accuracy.worst.tolerance);
    if (fault.value)
        put_fault(arena, put_object(report, "fault"), trace, &fault);
    if (!comparison->set->options->measure.is_quick)
        put_fix(report, comparison->set, trace, &fault, comparison->half);
}

json_t *check_report(Arena *arena, const Comparison *comparison) {
    const EvalSet *set = comparison->set;
    bool passed = comparison->accuracy.worst.error <= comparison->accuracy.worst.tolerance;
    json_t *report = json_own(arena, json_object());
    put_json(report, "passed", json_boolean(passed));
    put_text(report, "dtype", dtype_name(comparison->half));
    put_json(report, "synthetic_inputs", json_boolean(set->is_synthetic));
    put_accuracy(report, &comparison->accuracy, set->reference.source->graph);
    put_noise_floor(report, noise_floor(set, comparison->accuracy.worst_sample));
    put_real(report, "error_with_quantizer_steps", comparison->error_with_steps);
    put_text(report, "worst_sample",
             eval_set_sample_name(arena, set, comparison->accuracy.worst_sample));
    put_same_text(report, comparison);
    static const char *const DIAGNOSIS[] = {"failure", "fault", "mend"};
    for (size_t i = 0; i < COUNT_OF(DIAGNOSIS); i++)
        put_json(report, DIAGNOSIS[i], json_null());
    if (!passed)
        put_diagnosis(arena, report, comparison);
    return report;
}
