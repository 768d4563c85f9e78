// ampc convert FOLDER: convert the models of a pipeline, and show them in one table.
#include <signal.h>

#include "cli.h"

static const int ENDING_SIGNALS[] = {SIGHUP, SIGINT, SIGTERM};
enum { SIGNAL_COUNT = sizeof ENDING_SIGNALS / sizeof *ENDING_SIGNALS };

static const ampc_options *running;
static volatile sig_atomic_t caught_signal;

static void cancel(int number) {
    caught_signal = number;
    ampc_options_cancel(running);
}

// A signal ends the process only once the library has removed its unfinished folder.
static ampc_status convert_until_signal(const Arguments *arguments, char **report,
                                        ampc_error *error) {
    struct sigaction before[SIGNAL_COUNT],
        catching = {.sa_handler = cancel, .sa_flags = SA_RESTART};
    running = arguments->options;
    for (int i = 0; i < SIGNAL_COUNT; i++) {
        sigaction(ENDING_SIGNALS[i], NULL, &before[i]);
        if (before[i].sa_handler != SIG_IGN) // as under nohup
            sigaction(ENDING_SIGNALS[i], &catching, NULL);
    }
    void (*on_broken_pipe)(int) = signal(SIGPIPE, SIG_IGN); // a note may find its reader gone
    ampc_status status = ampc_folder_convert(arguments->model_path, flag(arguments, "output"),
                                             arguments->options, report, error);
    clear_progress();
    signal(SIGPIPE, on_broken_pipe);
    for (int i = 0; i < SIGNAL_COUNT; i++)
        sigaction(ENDING_SIGNALS[i], &before[i], NULL);
    if (caught_signal)
        raise(caught_signal);
    return status;
}

static void add_row(Table *table, const char *name, const json_t *sizes, const char *half,
                    const char *casts, const char *error, const char *measured) {
    int64_t before = integer_at(sizes, "size_before"), after = integer_at(sizes, "size_after");
    TABLE_ROW(table, name, size_label((uint64_t)before).chars, size_label((uint64_t)after).chars,
              label("%.3f", (double)after / (double)before).chars, half, casts, error, measured);
}

// Returns whether the model was measured on the user's data.
static bool add_model(Table *table, const json_t *summary) {
    const json_t *weights = json_object_get(summary, "weight_elements");
    int64_t half = integer_at(weights, "half"), floats = half + integer_at(weights, "fp32");
    // Rounded down, so that 100% means all.
    Label share =
        floats ? label("%.1f%%", floor(1000.0 * (double)half / (double)floats) / 10) : label("-");
    bool has_data = json_is_object(json_object_get(summary, "accuracy"));
    const json_t *found = json_object_get(summary, has_data ? "accuracy" : "probe");
    Label error = label("-"), measured = label("unmeasured");
    if (json_is_object(found)) {
        error = error_label(json_object_get(found, "error"));
        measured = label("on %s", has_data ? "your data" : "made-up inputs");
        if (!(real_at(found, "error") <= real_at(found, "tolerance")))
            measured = label("%s, OVER %g", measured.chars, real_at(found, "tolerance"));
    }
    add_row(table, text_at(summary, "path"), summary, share.chars,
            count_label(integer_at(summary, "casts")).chars, error.chars, measured.chars);
    return has_data;
}

static void print_table(const char *output, const json_t *report) {
    const json_t *models = json_object_get(report, "models");
    print_text(stdout, "Wrote ", output);
    putchar('\n');
    Table table = {"lrrrrrrl"};
    TABLE_ROW(&table, "model", "before", "after", "ratio", "half weights", "casts", "error");
    bool all_have_data = true;
    for (size_t i = 0; i < json_array_size(models); i++)
        all_have_data &= add_model(&table, json_array_get(models, i));
    if (json_array_size(models) > 1)
        add_row(&table, "all", report, NULL, NULL, NULL, NULL);
    table_print(&table);
    for (size_t i = 0; i < json_array_size(models); i++) {
        const json_t *summary = json_array_get(models, i);
        const json_t *out_of_range = json_object_get(summary, "out_of_range");
        if (json_array_size(out_of_range)) {
            print_text(stdout, "", text_at(summary, "path"));
            fputs(": ", stdout);
            print_out_of_range(out_of_range, text_at(summary, "dtype"));
        }
    }
    size_t copied = json_array_size(json_object_get(report, "copied"));
    if (copied)
        printf("Copied %s other file%s.\n", count_label((int64_t)copied).chars,
               copied == 1 ? "" : "s");
    if (!all_have_data)
        puts("--calibrate FOLDER measures on your data, named after each model, and fixes what "
             "misses.");
    for (size_t i = 0; i < json_array_size(models); i++)
        if (print_advice(json_array_get(models, i)))
            break;
    puts("'ampc explain MODEL' gives each node's reason.");
}

int run_on_folder(const Arguments *arguments) {
    static const char *const FOR_ONE_MODEL[] = {"save-plan", "report", NULL};
    for (const char *const *name = FOR_ONE_MODEL; *name; name++)
        if (flag(arguments, *name))
            return report_usage("--%s is for one model, so it cannot be given with a folder; "
                                "convert that model alone",
                                *name);
    ampc_error error;
    char *text = NULL;
    json_t *report =
        convert_until_signal(arguments, &text, &error) ? NULL : parse_report(text, &error);
    if (!report)
        return report_error(&error);
    const json_t *models = json_object_get(report, "models");
    for (size_t i = 0; i < json_array_size(models); i++) {
        set_warning_subject(text_at(json_array_get(models, i), "path"));
        warn_of_conversion(json_array_get(models, i));
    }
    set_warning_subject(NULL);
    if (flag(arguments, "json"))
        print_json(report);
    else if (!flag(arguments, "quiet"))
        print_table(flag(arguments, "output"), report);
    json_decref(report);
    return EXIT_DONE;
}
