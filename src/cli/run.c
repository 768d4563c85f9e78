// ampc run: a model's outputs for each sample.
#include "cli.h"

ampc_status open_session(const Arguments *arguments, ampc_session **session, ampc_error *error) {
    ampc_model *model = NULL;
    ampc_status status = ampc_model_load(arguments->model_path, &model, error);
    if (!status)
        status = ampc_session_new(model, arguments->options, session, error);
    ampc_model_free(model);
    clear_progress();
    return status;
}

json_t *describe_tensors(const ampc_tensors *tensors) {
    json_t *list = json_array();
    for (size_t i = 0; i < ampc_tensors_count(tensors); i++) {
        const ampc_tensor *tensor = &ampc_tensors_items(tensors)[i];
        json_t *shape = json_array();
        for (size_t axis = 0; axis < tensor->rank; axis++)
            json_array_append_new(shape, json_integer(tensor->dims[axis]));
        const char *dtype = ampc_dtype_name(tensor->dtype);
        json_t *type = tensor->kind == AMPC_SEQUENCE ? json_sprintf("seq(%s)", dtype)
                       : tensor->kind == AMPC_NONE   ? json_string("none")
                                                     : json_string(dtype);
        json_array_append_new(list, json_pack("{so?soso}", "name", json_string(tensor->name),
                                              "type", type, "shape", shape));
    }
    return list;
}

static void print_tensors(const json_t *tensors) {
    Table table = {"lll"};
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const json_t *tensor = json_array_get(tensors, i);
        char shape[512] = {0};
        json_dumpb(json_object_get(tensor, "shape"), shape, sizeof shape - 1, 0);
        TABLE_ROW(&table, text_at(tensor, "name"), text_at(tensor, "type"), shape);
    }
    table_print(&table);
}

// Runs the samples of one file, from `*next` on, and adds what was written to the report.
static int run_file(const Arguments *arguments, ampc_session *session, const ampc_samples *samples,
                    size_t *next, const char *path, json_t *report) {
    ampc_error error;
    ampc_tensors *outputs = NULL;
    int status = EXIT_DONE;
    if (ampc_samples_run(samples, next, session, arguments->options, &outputs, &error) ||
        ampc_session_save_outputs(session, outputs, path, &error))
        status = report_error(&error);
    else
        json_array_append_new(report, json_pack("{so?so}", "path", json_string(path), "outputs",
                                                describe_tensors(outputs)));
    ampc_tensors_free(outputs);
    return status;
}

static int run_samples(const Arguments *arguments, ampc_session *session,
                       const ampc_samples *samples, const json_t *paths) {
    const char *out = flag(arguments, "output");
    int status = EXIT_DONE;
    json_t *written = json_array(), *report = json_pack("{so}", "samples", written);
    for (size_t i = 0, next = 0; i < json_array_size(paths) && status == EXIT_DONE; i++)
        status = run_file(arguments, session, samples, &next,
                          json_string_value(json_array_get(paths, i)), written);
    clear_progress();
    if (status == EXIT_DONE && flag(arguments, "json")) {
        print_json(report);
    } else if (status == EXIT_DONE && !flag(arguments, "quiet")) {
        print_text(stdout, "Wrote ", out);
        if (json_array_size(written) > 1)
            printf(", with %zu samples. The first holds:", json_array_size(written));
        printf("\n");
        print_tensors(json_object_get(json_array_get(written, 0), "outputs"));
    }
    json_decref(report);
    return status;
}

static int run(const Arguments *arguments) {
    ampc_error error;
    ampc_model *model = NULL;
    ampc_session *session = NULL;
    ampc_samples *samples = NULL;
    bool is_ready = !ampc_model_load(arguments->model_path, &model, &error) &&
                    !ampc_session_new(model, arguments->options, &session, &error) &&
                    !ampc_samples_open(flag(arguments, "input"), session, &samples, &error);
    clear_progress();
    json_t *paths = json_array();
    int status = is_ready ? place_results(arguments, model, samples, paths) : report_error(&error);
    if (status == EXIT_DONE)
        status = run_samples(arguments, session, samples, paths);
    json_decref(paths);
    ampc_samples_free(samples);
    ampc_session_free(session);
    ampc_model_free(model);
    return status;
}

const Command RUN = {
    .name = "run",
    .synopsis = "MODEL --input DATA -o OUT",
    .summary = "Run a model, as it is or in mixed precision",
    .groups = GROUPS(GROUP(NULL, INPUT_FLAG(IS_REQUIRED), OUTPUT_FLAG("where to write the outputs"),
                           STRICT_FLAG, GUARD_FLAG),
                     &RUNNING_POLICY_FLAGS),
    .run = run,
};
