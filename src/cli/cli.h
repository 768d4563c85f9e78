// What the subcommands share. The command uses the library's public headers alone.
#pragma once

#include <ampc/ampc.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

enum { EXIT_DONE, EXIT_FAILED, EXIT_USAGE };

typedef enum {
    FLAG_OUTPUT,
    FLAG_INPUT,
    FLAG_DTYPE,
    FLAG_POLICY,
    FLAG_ALLOW,
    FLAG_FOLLOW,
    FLAG_DENY,
    FLAG_PLAN,
    FLAG_HALF_INPUTS,
    FLAG_HALF_OUTPUTS,
    FLAG_OPSET,
    FLAG_SAVE_PLAN,
    FLAG_EXTERNAL_DATA,
    FLAG_STRICT,
    FLAG_RUNS,
    FLAG_PROFILE,
    FLAG_IR,
    FLAG_JSON,
    FLAG_THREADS,
    FLAG_QUIET,
    FLAG_HELP,
    FLAG_COUNT,
} Flag;

typedef uint64_t FlagSet;
#define FLAG(name) ((FlagSet)1 << FLAG_##name)
#define POLICY_FLAGS                                                                               \
    (FLAG(DTYPE) | FLAG(POLICY) | FLAG(ALLOW) | FLAG(FOLLOW) | FLAG(DENY) | FLAG(PLAN))
#define CONVERSION_FLAGS (POLICY_FLAGS | FLAG(HALF_INPUTS) | FLAG(HALF_OUTPUTS) | FLAG(OPSET))
#define COMMON_FLAGS (FLAG(JSON) | FLAG(THREADS) | FLAG(QUIET) | FLAG(HELP))

typedef struct {
    const char *model_path;
    const char *values[FLAG_COUNT]; // each flag's last value; "true" for a switch; null if absent
    ampc_options *options;          // with all that the library takes, and the progress bar
} Arguments;

typedef struct {
    const char *name, *synopsis, *summary;
    FlagSet flags, required; // besides COMMON_FLAGS
    int (*run)(const Arguments *arguments);
} Command;

extern const Command CONVERT, EXPLAIN, INSPECT, RUN, BENCH;

// Fills in `arguments`, whose options exist already. Returns EXIT_DONE, or reports bad usage.
int parse_arguments(const Command *command, int argc, char **argv, Arguments *arguments);
void print_help(const Command *command);

// Each prints one line on stderr and returns the exit status.
int report_error(const ampc_error *error);
int report_usage(const char *format, ...) __attribute__((format(printf, 1, 2)));

void report_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Sends the library's notes to stderr, with a progress bar for long work on a terminal.
void show_progress(ampc_options *options);
void clear_progress(void);
// The same for the command's own notes and work.
void report_note(const char *note);
void report_progress(const char *stage, uint64_t done, uint64_t total);
double seconds_now(void);

// Loads the model and prepares it with the options.
ampc_status open_session(const Arguments *arguments, ampc_session **session, ampc_error *error);
// A list of each tensor's name, type and shape.
json_t *describe_tensors(const ampc_tensors *tensors);

// The mixed-precision form of the model. Null after an error.
ampc_model *load_and_convert(const Arguments *arguments, ampc_error *error);

// A model's report, parsed. Null after an error.
json_t *model_report(const ampc_model *model, ampc_report report, ampc_error *error);
// Prints a report as the library gives it, and returns the exit status.
int print_report(const ampc_model *model, ampc_report report);
void print_json(const json_t *json);
// Prints text from a model, with its control characters made harmless.
void print_text(FILE *stream, const char *text);

typedef struct {
    char chars[32];
} Label;
Label size_label(uint64_t bytes);  // "1.5 MB"
Label count_label(int64_t number); // "1,234,567"

// Aligned columns. `alignments` has an 'l' or an 'r' for each.
enum { MAX_COLUMNS = 8 };
typedef struct {
    const char *alignments;
    json_t *rows;
} Table;
void table_add(Table *table, const char *const *cells);
#define TABLE_ROW(table, ...) table_add(table, (const char *const[MAX_COLUMNS]){__VA_ARGS__})
// Prints and empties the table.
void table_print(Table *table);

static inline const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static inline int64_t integer_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}
