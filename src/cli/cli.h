// What the subcommands share. The command uses the library's public headers alone.
#pragma once

#include <ampc/ampc.h>
#include <jansson.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>

enum { EXIT_DONE, EXIT_FAILED, EXIT_USAGE, EXIT_INACCURATE };

enum {
    IS_OPTION = 1, // of the library, under the same name
    IS_REQUIRED = 2,
    IS_LIST = 4, // whose values add up, with commas between them
    // It is newer than the first release, and an abbreviation of it could be one of an older flag.
    IS_SPELLED_OUT = 8,
};

typedef struct {
    const char *name, *value, *help; // a switch has no value
    int traits;
    char letter; // of the short form, if there is one
} Flag;

// Flags that the help shows together, under a title that may be null.
typedef struct {
    const char *title;
    const Flag *flags;
} FlagGroup;
#define FLAGS(...) ((const Flag[]){__VA_ARGS__, {0}})
#define GROUPS(...) ((const FlagGroup *const[]){__VA_ARGS__, &COMMON_FLAGS, NULL})
#define GROUP(title, ...) (&(const FlagGroup){title, FLAGS(__VA_ARGS__)})

// Those that commands share; the others are defined beside their command.
extern const FlagGroup POLICY_FLAGS, RUNNING_POLICY_FLAGS, INTERFACE_FLAGS, CALIBRATION_FLAGS,
    COMMON_FLAGS;
#define OUTPUT_FLAG(help)                                                                          \
    { "output", "OUT", help, IS_REQUIRED, 'o' }
#define INPUT_FLAG(traits)                                                                         \
    { "input", "DATA", "the inputs: an .npz, an .npy, or a folder of .npy, .pb or samples", traits }
#define TOLERANCE_FLAG                                                                             \
    {                                                                                              \
        "tolerance", "T",                                                                          \
            "the largest relative error: 1e-2 (default; bf16: 8e-2), or OUTPUT=T,...",             \
            IS_OPTION | IS_LIST                                                                    \
    }
#define SHAPE_FLAG(traits)                                                                         \
    {                                                                                              \
        "shape", "SIZES", "without data, the inputs' sizes: batch=4 or image=1x3x224x224",         \
            IS_OPTION | (traits)                                                                   \
    }
#define REPORT_FLAG                                                                                \
    { "report", "FILE", "write a self-contained HTML page" }
#define STRICT_FLAG                                                                                \
    { "strict", NULL, "round every half tensor, as a GPU does", IS_OPTION }
#define GUARD_FLAG                                                                                 \
    { "guard", NULL, "fail when a half tensor overflows, and name it", IS_OPTION }
#define EXTERNAL_DATA_FLAG                                                                         \
    { "external-data", "NAME", "put the weights in this file beside OUT", IS_OPTION }

typedef struct {
    const char *model_path, *second_path;
    json_t *values;        // by flag: its last value, or "true" for a switch
    ampc_options *options; // with all that the library takes, and the progress bar
} Arguments;

// Null if the flag was not given.
static inline const char *flag(const Arguments *arguments, const char *name) {
    return json_string_value(json_object_get(arguments->values, name));
}

typedef struct {
    const char *name, *synopsis, *summary;
    const FlagGroup *const *groups;
    int (*run)(const Arguments *arguments);
    bool takes_two_models;
} Command;

extern const Command CONVERT, EXPLAIN, INSPECT, RUN, GENERATE, CHECK, BENCH, TRAIN;

// Fills in `arguments`, whose options exist already. Returns EXIT_DONE, or reports bad usage.
int parse_arguments(const Command *command, int argc, char **argv, Arguments *arguments);
void print_help(const Command *command);

#define NO_MEMORY ((ampc_error){AMPC_NO_MEMORY, "out of memory"})
int exit_status(const ampc_error *error);
// Each prints one line on stderr and returns the exit status.
int report_error(const ampc_error *error);
int report_failure(ampc_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
#define report_usage(...) report_failure(AMPC_USAGE, __VA_ARGS__)

void report_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Until it is set to null, each warning begins with this text.
void set_warning_subject(const char *subject);

// Sends the library's notes to stderr, with a progress bar for long work on a terminal.
void show_progress(ampc_options *options);
void clear_progress(void);
// The same for the command's own notes and work.
void report_note(const char *note);
void report_progress(const char *stage, uint64_t done, uint64_t total);
double seconds_now(void);

// Fails if a file that the flags write is read or written under another, or is the model's.
ampc_status check_paths(const Arguments *arguments, const ampc_model *model, ampc_error *error);
// The same for `run`. Lists the path of each sample's results, and makes their folder if there are
// several. Returns the exit status.
int place_results(const Arguments *arguments, const ampc_model *model, const ampc_samples *samples,
                  json_t *paths);
// Keeps what is printed out of the files that are written. Returns EXIT_DONE, or reports bad usage.
int separate_streams(Arguments *arguments);

// Loads the model and prepares it with the options.
ampc_status open_session(const Arguments *arguments, ampc_session **session, ampc_error *error);
// A list of each tensor's name, type and shape.
json_t *describe_tensors(const ampc_tensors *tensors);

// The mixed-precision form of the model. Null after an error.
ampc_model *load_and_convert(const Arguments *arguments, ampc_error *error);
// `convert` of a folder. Returns the exit status.
int run_on_folder(const Arguments *arguments);
// Of all in a conversion's summary that even --quiet must hear of.
void warn_of_conversion(const json_t *summary);
void print_conversion(const char *path, const ampc_model *mixed, const json_t *summary);
// Of rules without effect, and what the probe could not repair. Even --quiet hears of that. Accepts
// null.
void warn_of_plan(const json_t *summary);
// Parts of a conversion's summary. The second returns whether it had any advice.
void print_out_of_range(const json_t *list, const char *dtype);
bool print_advice(const json_t *summary);
// From the report of a check, or the accuracy in a summary.
void print_noise_floor(const json_t *accuracy);

// Parses and frees a report from the library. Null after an error.
json_t *parse_report(char *text, ampc_error *error);
json_t *model_report(const ampc_model *model, ampc_report report, ampc_error *error);
// Prints a report as the library gives it, and returns the exit status.
int print_report(const ampc_model *model, ampc_report report);
void print_profile(const json_t *nodes); // each node's time, and totals by operator
// What `train` tells people, the first two on stderr. The reports are ampc_trainer_report's.
void print_intent(const json_t *report);
void print_step(const ampc_step *step);
void print_outcome(const char *path, const json_t *report);
void print_json(const json_t *json);
// Prints our own words, and then text from a model with its control characters made harmless.
void print_text(FILE *stream, const char *before, const char *text);

typedef struct {
    char chars[1024];
} Label;
Label label(const char *format, ...) __attribute__((format(printf, 1, 2)));
Label size_label(uint64_t bytes);       // "1.5 MB"
Label count_label(int64_t number);      // "1,234,567"
Label error_label(const json_t *error); // "1.2e-03"; null stands for one without bound
Label shell_label(const char *word);    // quoted, if a shell would not take it as it is

// An object with a list of the items for each key, in the order of their first items.
json_t *group_by(const json_t *items, Label (*key_of)(const json_t *item));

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
void table_print_to(FILE *stream, Table *table);

static inline const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static inline int64_t integer_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

// NaN unless it is a number.
static inline double real_at(const json_t *object, const char *key) {
    const json_t *number = json_object_get(object, key);
    return json_is_number(number) ? json_number_value(number) : NAN;
}
