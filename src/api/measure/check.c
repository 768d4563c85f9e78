// The public face of a check.
#include "api/measure/mend.h"
#include "api/page/page.h"

struct ampc_check {
    Arena *arena;
    bool passed;
    const char *report;
    Page page;
};

static void put_diagnosis(Arena *arena, json_t *report, const Comparison *comparison,
                          double tolerance) {
    const Trace *trace = &comparison->trace;
    if (trace->failure)
        put_text(report, "failure", trace->failure);
    Fault fault = find_fault(trace, comparison->half, tolerance);
    if (fault.value)
        put_fault(arena, put_object(report, "fault"), trace, &fault);
    put_mend(report, comparison->corpus, trace, &fault, comparison->half, tolerance);
}

static json_t *report_of(Arena *arena, const Comparison *comparison) {
    const Corpus *corpus = comparison->corpus;
    double tolerance = tolerance_for(corpus->options, comparison->half);
    bool passed = comparison->accuracy.error <= tolerance;
    json_t *report = json_own(arena, json_object());
    put_json(report, "passed", json_boolean(passed));
    put_text(report, "dtype", dtype_name(comparison->half));
    put_real(report, "tolerance", tolerance);
    put_json(report, "synthetic_inputs", json_boolean(corpus->is_synthetic));
    put_accuracy(report, &comparison->accuracy, corpus->reference.source->graph);
    put_text(report, "worst_sample",
             corpus_sample_name(arena, corpus, comparison->accuracy.worst_sample));
    static const char *const DIAGNOSIS[] = {"failure", "fault", "mend"};
    for (size_t i = 0; i < COUNT_OF(DIAGNOSIS); i++)
        put_json(report, DIAGNOSIS[i], json_null());
    if (!passed)
        put_diagnosis(arena, report, comparison, tolerance);
    return report;
}

static ampc_check *check_new(const ampc_model *original, const ampc_model *mixed,
                             const ampc_options *options) {
    Arena *scratch = scratch_arena(), *arena = scratch_arena();
    if (options->measure.shapes.count && (options->measure.input || options->measure.samples.count))
        fail_as(STATUS_USAGE, "a shape is for synthetic inputs, so none can be given beside data");
    Comparison comparison =
        comparison_new(scratch, original, mixed, options->measure.input, options);
    json_t *report = report_of(scratch, &comparison);
    json_t *data = page_data_new(scratch, "check", mixed->path);
    put_text(data, "original", original->path);
    put_json(data, "check", json_incref(report));
    page_put_comparison(scratch, data, &comparison, NULL);

    ampc_check *check = NEW(arena, ampc_check);
    *check = (ampc_check){arena, json_is_true(json_object_get(report, "passed")),
                          json_lines(arena, report), page_new(arena, data)};
    page_spare_model(&check->page, original->ir);
    page_spare_model(&check->page, mixed->ir);
    arena_move(arena, NULL);
    return check;
}

ampc_status ampc_check_new(const ampc_model *original, const ampc_model *mixed,
                           const ampc_options *options, ampc_check **check, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, options)))
        return failed(&entry, error);
    REQUIRE(original);
    REQUIRE(mixed);
    REQUIRE(check);
    *check = check_new(original, mixed, entry.options);
    return succeeded(&entry);
}

void ampc_check_free(ampc_check *check) {
    if (check)
        arena_free(check->arena);
}

int ampc_check_passed(const ampc_check *check) {
    return check && check->passed;
}

ampc_status ampc_check_report(const ampc_check *check, char **text, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, NULL)))
        return failed(&entry, error);
    REQUIRE(check);
    REQUIRE(text);
    *text = text_for_caller(check->report);
    return succeeded(&entry);
}

ampc_status ampc_check_save_page(const ampc_check *check, const char *path, ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, NULL)))
        return failed(&entry, error);
    REQUIRE(check);
    REQUIRE(path);
    page_save(&check->page, path);
    return succeeded(&entry);
}
