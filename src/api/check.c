#include "api/api.h"
#include "report/page.h"

struct ampc_check {
    Arena *arena;
    bool passed;
    const char *report;
    Page page;
};

static ampc_check *check_new(const ampc_model *original, const ampc_model *mixed,
                             const ampc_options *options) {
    Arena *scratch = scratch_arena(), *arena = scratch_arena();
    if (options->measure.shapes.count && (options->measure.input || options->measure.samples.count))
        fail_as(STATUS_USAGE, "--shape is for synthetic inputs, so it cannot be given with data");
    Comparison comparison =
        comparison_new(scratch, original, mixed, options->measure.input, options);
    json_t *report = check_report(scratch, &comparison);

    ampc_check *check = NEW(arena, ampc_check);
    *check = (ampc_check){arena, json_is_true(json_object_get(report, "passed")),
                          json_lines(arena, report),
                          check_page(arena, &comparison, report, original, mixed)};
    arena_move(arena, NULL);
    return check;
}

ampc_status ampc_check_new(const ampc_model *original, const ampc_model *mixed,
                           const ampc_options *options, ampc_check **check, ampc_error *error) {
    ENTER(options);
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
    ENTER(NULL);
    REQUIRE(check);
    REQUIRE(text);
    *text = text_for_caller(check->report);
    return succeeded(&entry);
}

ampc_status ampc_check_save_page(const ampc_check *check, const char *path, ampc_error *error) {
    ENTER(NULL);
    REQUIRE(check);
    REQUIRE(path);
    page_save(&check->page, path);
    return succeeded(&entry);
}
