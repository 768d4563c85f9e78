#include "report/report.h"

#include "base/output_file.h"
#include "compile/plan_file.h"
#include "ir/text.h"

const char *report_text(Arena *arena, const ampc_model *model, ampc_report report) {
    switch (report) {
    case AMPC_REPORT_CONTENTS:
        return json_lines(arena, contents_json(arena, model->ir));
    case AMPC_REPORT_IR:
        return model_to_text(arena, model->ir);
    case AMPC_REPORT_SUMMARY:
        return json_lines(arena, summary_json(arena, conversion_of(model)));
    case AMPC_REPORT_PLAN:
        return json_lines(arena, plan_json(arena, conversion_of(model)->plan, true));
    case AMPC_REPORT_METADATA:
        return json_lines(arena, metadata_json(arena, model->ir));
    }
    fail_as(STATUS_USAGE, "there is no report number %d", (int)report);
}

void save_plan(const ampc_model *mixed, const char *path) {
    Arena *arena = scratch_arena();
    claim_output(&(Claims){arena, &mixed->files}, ROLE_OTHER, "the plan", path);
    const char *text = json_lines(arena, plan_json(arena, conversion_of(mixed)->plan, false));
    OutputFile *file = output_file_open(arena, path);
    output_file_write(file, text, strlen(text));
    output_file_commit(file);
}
