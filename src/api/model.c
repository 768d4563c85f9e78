#include <stdlib.h>

#include "api/api.h"
#include "calibrate/calibrate.h"
#include "compile/convert.h"
#include "folder/folder.h"
#include "onnx/onnx.h"
#include "probe/probe.h"
#include "report/page.h"
#include "report/report.h"

ampc_status ampc_model_load(const char *path, ampc_model **model, ampc_error *error) {
    ENTER(NULL);
    REQUIRE(path);
    REQUIRE(model);
    *model = model_load(path);
    return succeeded(&entry);
}

typedef struct {
    ampc_release_fn *release; // null until the model is whole
    void *user;
} Loan;

static void end_loan(void *resource) {
    const Loan *loan = resource;
    if (loan->release)
        loan->release(loan->user);
}

ampc_status ampc_model_load_bytes(const void *bytes, size_t size, ampc_release_fn *release,
                                  void *user, ampc_model **model, ampc_error *error) {
    ENTER(NULL);
    REQUIRE(bytes);
    REQUIRE(model);
    ampc_model *loaded = model_handle_new("the model in memory");
    Loan *loan = NEW(loaded->arena, Loan);
    arena_defer(loaded->arena, end_loan, loan);
    Bytes held = {release ? bytes : arena_copy(loaded->arena, bytes, size, 1), size};
    *model = model_with_graph(loaded, onnx_read_bytes(loaded->arena, loaded->path, held));
    *loan = (Loan){release, user};
    return succeeded(&entry);
}

ampc_status ampc_model_save(const ampc_model *model, const char *path, const ampc_options *options,
                            uint64_t *size, ampc_error *error) {
    ENTER(options);
    REQUIRE(model);
    REQUIRE(path);
    Progress progress = entry.options->progress;
    Written written = onnx_write(scratch_arena(), model->ir, &model->files, path,
                                 entry.options->external_data, &progress);
    if (written.data_path && !entry.options->external_data)
        send_note(entry.options, "the weights are in %s; keep it beside the model",
                  written.data_path);
    if (size)
        *size = written.size;
    return succeeded(&entry);
}

ampc_status ampc_model_save_bytes(const ampc_model *model, const ampc_options *options,
                                  void **bytes, size_t *size, ampc_error *error) {
    ENTER(options);
    REQUIRE(model);
    REQUIRE(bytes);
    REQUIRE(size);
    if (entry.options->external_data)
        fail_as(STATUS_USAGE, "a model in memory has no folder for external-data");
    Subject subject;
    subject_open_text(&subject, model->path);
    Progress progress = entry.options->progress;
    Bytes written = onnx_write_bytes(model->ir, &progress);
    *bytes = (void *)written.data;
    *size = written.size;
    return succeeded(&entry);
}

void ampc_bytes_free(void *bytes) {
    free(bytes);
}

void ampc_model_free(ampc_model *model) {
    model_release(model);
}

const ampc_port *ampc_model_input(const ampc_model *model, size_t i) {
    return model && i < model->inputs.count ? &model->inputs.items[i] : NULL;
}

const ampc_port *ampc_model_output(const ampc_model *model, size_t i) {
    return model && i < model->ir->graph->results->input_count ? &model->outputs[i] : NULL;
}

static void refuse_auto_dtype(const ampc_options *options) {
    if (options->has_auto_dtype)
        fail_as(STATUS_USAGE, "--dtype auto is for running and training: a converted model never "
                              "depends on the CPU, so choose fp16 or bf16");
}

ampc_status ampc_model_convert(const ampc_model *model, const ampc_options *options,
                               ampc_model **mixed, ampc_error *error) {
    ENTER(options);
    REQUIRE(model);
    REQUIRE(mixed);
    refuse_auto_dtype(entry.options);
    *mixed =
        model_convert(model, entry.options, options_have_data(entry.options) ? calibrate : probe);
    return succeeded(&entry);
}

ampc_status ampc_folder_convert(const char *folder, const char *output, const ampc_options *options,
                                char **report, ampc_error *error) {
    ENTER(options);
    REQUIRE(folder);
    REQUIRE(output);
    refuse_auto_dtype(entry.options);
    char *text = convert_folder(folder, output, entry.options);
    if (report)
        *report = text;
    else
        free(text);
    return succeeded(&entry);
}

ampc_status ampc_model_report(const ampc_model *model, ampc_report report, char **text,
                              ampc_error *error) {
    ENTER(NULL);
    REQUIRE(model);
    REQUIRE(text);
    *text = text_for_caller(report_text(scratch_arena(), model, report));
    return succeeded(&entry);
}

ampc_status ampc_model_save_plan(const ampc_model *mixed, const char *path, ampc_error *error) {
    ENTER(NULL);
    REQUIRE(mixed);
    REQUIRE(path);
    save_plan(mixed, path);
    return succeeded(&entry);
}

ampc_status ampc_model_save_page(const ampc_model *mixed, const char *path,
                                 const ampc_options *options, ampc_error *error) {
    ENTER(options);
    REQUIRE(mixed);
    REQUIRE(path);
    save_conversion_page(mixed, path, entry.options);
    return succeeded(&entry);
}
