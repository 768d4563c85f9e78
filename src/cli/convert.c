// ampc convert: write a model's mixed-precision form, and say what became of it.
#include <sys/stat.h>

#include "cli.h"

ampc_model *load_and_convert(const Arguments *arguments, ampc_error *error) {
    ampc_model *model = NULL, *mixed = NULL;
    if (!ampc_model_load(arguments->model_path, &model, error) &&
        !check_paths(arguments, model, error))
        ampc_model_convert(model, arguments->options, &mixed, error);
    ampc_model_free(model);
    return mixed;
}

static int write_result(const Arguments *arguments, const ampc_model *mixed) {
    const char *path = flag(arguments, "output"), *plan = flag(arguments, "save-plan");
    const char *page = flag(arguments, "report");
    ampc_error error;
    uint64_t size = 0;
    json_t *summary = model_report(mixed, AMPC_REPORT_SUMMARY, &error);
    // The model goes last, so that the old one survives any other file that cannot be written.
    if (!summary || (plan && ampc_model_save_plan(mixed, plan, &error)) ||
        (page && ampc_model_save_page(mixed, page, arguments->options, &error)) ||
        ampc_model_save(mixed, path, arguments->options, &size, &error)) {
        json_decref(summary);
        return report_error(&error);
    }
    clear_progress();
    warn_of_conversion(summary);
    json_object_set_new(summary, "size_after", json_integer((json_int_t)size));
    if (flag(arguments, "json"))
        print_json(summary);
    else if (!flag(arguments, "quiet"))
        print_conversion(path, mixed, summary);
    json_decref(summary);
    return EXIT_DONE;
}

static int convert(const Arguments *arguments) {
    struct stat input;
    if (stat(arguments->model_path, &input) == 0 && S_ISDIR(input.st_mode))
        return run_on_folder(arguments);
    ampc_error error;
    ampc_model *mixed = load_and_convert(arguments, &error);
    int status = mixed ? write_result(arguments, mixed) : report_error(&error);
    ampc_model_free(mixed);
    return status;
}

const Command CONVERT = {
    .name = "convert",
    .synopsis = "MODEL|FOLDER -o OUT [FLAGS]",
    .summary = "Write the mixed-precision form of a model, or of a folder of them",
    .groups = GROUPS(GROUP(NULL, OUTPUT_FLAG("where to write the result"), EXTERNAL_DATA_FLAG,
                           {"save-plan", "FILE", "write every decision and its reason as JSON"},
                           REPORT_FLAG),
                     &POLICY_FLAGS, &INTERFACE_FLAGS, &CALIBRATION_FLAGS),
    .run = convert,
};
