// ampc run: a model's outputs for each sample.
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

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

// The length of the name without NumPy's suffix.
static int stem_length(const char *name) {
    const char *dot = strrchr(name, '.');
    bool is_numpy = dot && (strcmp(dot, ".npz") == 0 || strcmp(dot, ".npy") == 0);
    return is_numpy ? (int)(dot - name) : (int)strlen(name);
}

// A member of a folder of samples gets a namesake in OUT: a folder for a folder, else an .npz.
static void output_path(const char *out, const char *member, char *path, size_t size) {
    if (!member) {
        snprintf(path, size, "%s", out);
        return;
    }
    const char *slash = strrchr(member, '/'), *name = slash ? slash + 1 : member;
    int stem = stem_length(name);
    snprintf(path, size, "%s/%.*s%s", out, stem, name, name[stem] ? ".npz" : "");
}

bool are_one_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino && S_ISREG(first.st_mode);
}

static int make_folder(const char *path) {
    if (path[stem_length(path)])
        return report_usage("there are several samples, so -o must name a folder");
    if (mkdir(path, 0777) == 0 || errno == EEXIST)
        return EXIT_DONE;
    return report_failure(AMPC_IO, "%s: cannot make the folder: %s", path, strerror(errno));
}

// Adds what was written to the report.
static int run_sample(const Arguments *arguments, ampc_session *session,
                      const ampc_samples *samples, size_t i, json_t *report) {
    const char *member = ampc_samples_member(samples, i);
    char path[2 * PATH_MAX];
    output_path(flag(arguments, "output"), member, path, sizeof path);
    if (are_one_file(path, member ? member : flag(arguments, "input")))
        return report_usage("%s is the input, and the outputs would replace it", path);
    ampc_error error;
    ampc_tensors *inputs = NULL, *outputs = NULL;
    int status = EXIT_DONE;
    if (ampc_samples_read(samples, i, session, &inputs, &error))
        status = report_error(&error);
    else if (ampc_session_run(session, ampc_tensors_items(inputs), ampc_tensors_count(inputs),
                              &outputs, &error) ||
             ampc_session_save_outputs(session, outputs, path, &error))
        status = member ? report_failure(error.status, "sample %s: %s", member, error.message)
                        : report_error(&error);
    else
        json_array_append_new(report, json_pack("{so?so}", "path", json_string(path), "outputs",
                                                describe_tensors(outputs)));
    ampc_tensors_free(outputs);
    ampc_tensors_free(inputs);
    return status;
}

static int run_samples(const Arguments *arguments, ampc_session *session,
                       const ampc_samples *samples) {
    const char *out = flag(arguments, "output");
    size_t count = ampc_samples_count(samples);
    int status = ampc_samples_member(samples, 0) ? make_folder(out) : EXIT_DONE;
    json_t *written = json_array(), *report = json_pack("{so}", "samples", written);
    for (size_t i = 0; i < count && status == EXIT_DONE; i++) {
        status = run_sample(arguments, session, samples, i, written);
        if (!flag(arguments, "quiet"))
            report_progress("running", i + 1, count);
    }
    clear_progress();
    if (status == EXIT_DONE && flag(arguments, "json")) {
        print_json(report);
    } else if (status == EXIT_DONE && !flag(arguments, "quiet")) {
        print_text(stdout, "Wrote ", out);
        if (count > 1)
            printf(", with %zu samples. The first holds:", count);
        printf("\n");
        print_tensors(json_object_get(json_array_get(written, 0), "outputs"));
    }
    json_decref(report);
    return status;
}

static int run(const Arguments *arguments) {
    ampc_error error;
    ampc_session *session = NULL;
    ampc_samples *samples = NULL;
    int status = open_session(arguments, &session, &error) ||
                         ampc_samples_open(flag(arguments, "input"), session, &samples, &error)
                     ? report_error(&error)
                     : run_samples(arguments, session, samples);
    ampc_samples_free(samples);
    ampc_session_free(session);
    return status;
}

const Command RUN = {
    .name = "run",
    .synopsis = "MODEL --input DATA -o OUT",
    .summary = "Run a model, as it is or in mixed precision",
    .groups = GROUPS(
        GROUP(NULL, INPUT_FLAG(IS_REQUIRED), OUTPUT_FLAG("where to write the outputs"), STRICT_FLAG,
              {"guard", NULL, "fail when a half tensor overflows, and name it", IS_OPTION}),
        &RUNNING_POLICY_FLAGS),
    .run = run,
};
