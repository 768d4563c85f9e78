#include "api/report.h"

#include "api/api.h"

ampc_status ampc_model_report(const ampc_model *model, ampc_report report, char **text,
                              ampc_error *error) {
    Entry entry;
    if (setjmp(*enter(&entry, NULL)))
        return failed(&entry, error);
    REQUIRE(model);
    REQUIRE(text);
    if (report != AMPC_REPORT_CONTENTS)
        fail_as(STATUS_USAGE, "there is no report number %d", report);
    Arena *arena = scratch_arena();
    *text = text_for_caller(json_lines(arena, contents_json(arena, model->ir)));
    return succeeded(&entry);
}
