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
    }
    fail_as(STATUS_USAGE, "there is no report number %d", (int)report);
}

static void refuse_to_replace_model(const Model *model, const char *path) {
    bool is_part = model->file && paths_are_one_file(path, model->file->path);
    for (size_t i = 0; i < model->data_files.count; i++)
        is_part |= paths_are_one_file(path, model->data_files.items[i]->path);
    if (is_part)
        fail("the plan would replace %s, which holds the model", path);
}

void save_plan(const ampc_model *mixed, const char *path) {
    refuse_to_replace_model(mixed->ir, path);
    Arena *arena = scratch_arena();
    const char *text = json_lines(arena, plan_json(arena, conversion_of(mixed)->plan, false));
    OutputFile *file = output_file_open(arena, path);
    output_file_write(file, text, strlen(text));
    output_file_commit(file);
}
