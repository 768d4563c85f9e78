// ampc bench: a model's load time, latency and memory, and where the time goes.
#include <stdlib.h>
#include <string.h>

#include "cli.h"

enum { WARM_UP_RUNS = 3, DEFAULT_RUNS = 20, MOST_RUNS = 10000000 };

typedef struct {
    const Arguments *arguments;
    ampc_session *session;
    ampc_tensors *inputs;
    size_t runs;
    double load_ms;
    double *run_ms; // the warm-up's first
    ampc_error error;
} Bench;

static ampc_status lack_memory(Bench *bench) {
    bench->error = NO_MEMORY;
    return AMPC_NO_MEMORY;
}

static ampc_status load(Bench *bench) {
    double start = seconds_now();
    if (ampc_options_set(bench->arguments->options, "advice", "true", &bench->error) ||
        open_session(bench->arguments, &bench->session, &bench->error))
        return bench->error.status;
    bench->load_ms = 1e3 * (seconds_now() - start);
    const char *path = flag(bench->arguments, "input");
    if (!path)
        return ampc_session_make_inputs(bench->session, &bench->inputs, &bench->error);
    ampc_samples *samples = NULL;
    ampc_status status = ampc_samples_open(path, bench->session, &samples, &bench->error);
    if (!status)
        status = ampc_samples_read(samples, 0, bench->session, &bench->inputs, &bench->error);
    if (!status && ampc_samples_count(samples) > 1 && !flag(bench->arguments, "quiet"))
        report_note("only the first sample is timed");
    ampc_samples_free(samples);
    return status;
}

static ampc_status time_runs(Bench *bench) {
    size_t total = WARM_UP_RUNS + bench->runs;
    bench->run_ms = calloc(total, sizeof *bench->run_ms);
    if (!bench->run_ms)
        return lack_memory(bench);
    for (size_t i = 0; i < total; i++) {
        if (i == WARM_UP_RUNS && flag(bench->arguments, "profile") &&
            ampc_session_start_profile(bench->session, &bench->error))
            return bench->error.status;
        ampc_tensors *outputs = NULL;
        double start = seconds_now();
        if (ampc_session_run(bench->session, ampc_tensors_items(bench->inputs),
                             ampc_tensors_count(bench->inputs), &outputs, &bench->error))
            return bench->error.status;
        ampc_tensors_free(outputs);
        bench->run_ms[i] = 1e3 * (seconds_now() - start);
        if (!flag(bench->arguments, "quiet"))
            report_progress("timing", i + 1, total);
    }
    clear_progress();
    return AMPC_OK;
}

static int compare_times(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

// Null if it is unknown. getrusage() would not do: its peak starts at that of the parent process.
static json_t *peak_memory(void) {
    static const char KEY[] = "VmHWM:";
    json_t *bytes = NULL;
    FILE *status = fopen("/proc/self/status", "r");
    if (!status)
        return NULL;
    for (char line[256]; !bytes && fgets(line, sizeof line, status);)
        if (strncmp(line, KEY, strlen(KEY)) == 0)
            bytes = json_integer(1024 * strtoll(line + strlen(KEY), NULL, 10));
    fclose(status);
    return bytes;
}

static json_t *summarise(const Bench *bench) {
    size_t runs = bench->runs;
    double *times = bench->run_ms + WARM_UP_RUNS;
    qsort(times, runs, sizeof *times, compare_times);
    double median = (times[(runs - 1) / 2] + times[runs / 2]) / 2;
    double p99 = times[(runs * 99 + 99) / 100 - 1];
    return json_pack("{sosbsIsfsfsfsfsfso?}", "inputs", describe_tensors(bench->inputs),
                     "synthetic_inputs", !flag(bench->arguments, "input"), "runs", (json_int_t)runs,
                     "load_ms", bench->load_ms, "first_run_ms", bench->run_ms[0], "best_ms",
                     times[0], "median_ms", median, "p99_ms", p99, "peak_memory_bytes",
                     peak_memory());
}

// Adds the nodes, each with its mean time in a run.
static ampc_status add_profile(Bench *bench, json_t *report) {
    char *text = NULL;
    if (ampc_session_profile(bench->session, &text, &bench->error))
        return bench->error.status;
    json_t *profile = parse_report(text, &bench->error), *nodes = json_object_get(profile, "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        json_t *node = json_array_get(nodes, i);
        json_object_set_new(node, "ms",
                            json_real(1e3 * real_at(node, "seconds") / (double)bench->runs));
        json_object_del(node, "seconds");
    }
    int failure = json_object_set(report, "profile", nodes);
    json_decref(profile);
    return failure ? lack_memory(bench) : AMPC_OK;
}

static Label time_label(double milliseconds) {
    return label("%.3f ms", milliseconds);
}

static Label share_label(double part, double whole) {
    return label("%.1f%%", whole > 0 ? 100 * part / whole : 0);
}

// Prints the times of each operator together, the largest first, and empties `times`.
static void print_operators(json_t *times, double total) {
    printf("\nOperators\n");
    Table table = {"lrr"};
    while (json_object_size(times) > 0) {
        const char *op = NULL, *slowest = NULL;
        json_t *time = NULL;
        json_object_foreach(times, op, time)
            if (!slowest || json_number_value(time) > real_at(times, slowest))
                slowest = op;
        double ms = real_at(times, slowest);
        TABLE_ROW(&table, slowest, time_label(ms).chars, share_label(ms, total).chars);
        json_object_del(times, slowest);
    }
    table_print(&table);
}

void print_profile(const json_t *nodes) {
    json_t *operators = json_object();
    double total = 0;
    for (size_t i = 0; i < json_array_size(nodes); i++)
        total += real_at(json_array_get(nodes, i), "ms");
    printf("Nodes\n");
    Table table = {"lllrr"};
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        const char *op = text_at(node, "op");
        double ms = real_at(node, "ms");
        TABLE_ROW(&table, text_at(node, "node"), op, text_at(node, "kernel"), time_label(ms).chars,
                  share_label(ms, total).chars);
        double so_far = json_number_value(json_object_get(operators, op));
        json_object_set_new(operators, op, json_real(so_far + ms));
    }
    table_print(&table);
    print_operators(operators, total);
    printf("\n");
    json_decref(operators);
}

static void print_summary(const json_t *report) {
    if (json_object_get(report, "profile"))
        print_profile(json_object_get(report, "profile"));
    printf("Timed runs: %s, after %d to warm up\n", count_label(integer_at(report, "runs")).chars,
           WARM_UP_RUNS);
    Table table = {"lr"};
    TABLE_ROW(&table, "load", time_label(real_at(report, "load_ms")).chars);
    TABLE_ROW(&table, "first run", time_label(real_at(report, "first_run_ms")).chars);
    TABLE_ROW(&table, "best", time_label(real_at(report, "best_ms")).chars);
    TABLE_ROW(&table, "median", time_label(real_at(report, "median_ms")).chars);
    TABLE_ROW(&table, "p99", time_label(real_at(report, "p99_ms")).chars);
    uint64_t peak = (uint64_t)integer_at(report, "peak_memory_bytes");
    TABLE_ROW(&table, "peak memory", peak ? size_label(peak).chars : "unknown");
    table_print(&table);
}

static ampc_status print_results(Bench *bench) {
    json_t *report = summarise(bench);
    if (!report)
        return lack_memory(bench);
    ampc_status status = flag(bench->arguments, "profile") ? add_profile(bench, report) : AMPC_OK;
    if (!status && flag(bench->arguments, "json"))
        print_json(report);
    else if (!status)
        print_summary(report);
    json_decref(report);
    return status;
}

// The model is not to blame if it cannot run on inputs that it was never meant for.
static int report_cause(const Bench *bench) {
    if (bench->error.status != AMPC_INVALID || !bench->inputs || flag(bench->arguments, "input"))
        return report_error(&bench->error);
    return report_failure(AMPC_INVALID,
                          "%s; the inputs are synthetic, so give real ones with --input, or other "
                          "sizes with --shape",
                          bench->error.message);
}

static int run_bench(const Arguments *arguments) {
    const char *text = flag(arguments, "runs");
    char *end = NULL;
    long runs = text ? strtol(text, &end, 10) : DEFAULT_RUNS;
    if (runs < 1 || runs > MOST_RUNS || (end && *end))
        return report_usage("--runs: '%s' is not a whole number from 1 to %d", text, MOST_RUNS);
    if (flag(arguments, "shape") && flag(arguments, "input"))
        return report_usage("--shape is for synthetic inputs, so it cannot be given with data");
    Bench bench = {arguments, .runs = (size_t)runs};
    int status = load(&bench) || time_runs(&bench) || print_results(&bench) ? report_cause(&bench)
                                                                            : EXIT_DONE;
    free(bench.run_ms);
    ampc_tensors_free(bench.inputs);
    ampc_session_free(bench.session);
    return status;
}

const Command BENCH = {
    .name = "bench",
    .synopsis = "MODEL [--input DATA] [FLAGS]",
    .summary = "Measure a model's load time, latency and peak memory",
    .groups = GROUPS(GROUP(NULL, INPUT_FLAG(0), SHAPE_FLAG(IS_SPELLED_OUT), STRICT_FLAG,
                           {"runs", "N", "how many runs to time (default: 20)"},
                           {"profile", NULL, "show each node's time and kernel"}),
                     &RUNNING_POLICY_FLAGS),
    .run = run_bench,
};
