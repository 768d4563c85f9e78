// The flags that commands share, the help, and the parser.
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

// clang-format off
#define POLICY_GROUP(...) {"Precision", FLAGS(__VA_ARGS__,                                         \
    {"policy", "TYPES", "of parameters, compute and outputs: p=f16,c=f16,o=f32", IS_OPTION},       \
    {"allow", "R", "run in half; R is a list of operator types and node:GLOBs", IS_OPTION},        \
    {"follow", "R", "run in whichever precision needs fewer casts", IS_OPTION},                    \
    {"deny", "R", "keep in fp32", IS_OPTION},                                                      \
    {"plan", "FILE", "replay a saved plan", IS_OPTION})}
// clang-format on

const FlagGroup POLICY_FLAGS =
    POLICY_GROUP({"dtype", "TYPE", "the half type: fp16 or bf16", IS_OPTION});

// Only what runs here may depend on this CPU.
const FlagGroup RUNNING_POLICY_FLAGS = POLICY_GROUP(
    {"dtype", "TYPE", "the half type: fp16, bf16, or auto for this CPU's fastest", IS_OPTION},
    {"arithmetic", "KIND", "what products multiply: auto, fp32 or half (default: auto)",
     IS_OPTION});

const FlagGroup INTERFACE_FLAGS = {
    "The model's interface",
    FLAGS({"half-inputs", "GLOB", "make these inputs half", IS_OPTION},
          {"half-outputs", "GLOB", "make these outputs half", IS_OPTION},
          {"opset", "N", "raise the model to this opset", IS_OPTION}),
};

const FlagGroup CALIBRATION_FLAGS = {
    "Accuracy",
    FLAGS({"calibrate", "DATA", "measure on these samples, and keep in fp32 what needs it",
           IS_OPTION},
          TOLERANCE_FLAG),
};

const FlagGroup COMMON_FLAGS = {
    "For every command",
    FLAGS({"json", NULL, "print the result as JSON"},
          {"threads", "N", "how many threads to use (default: one per core)", IS_OPTION},
          {"quiet", NULL, "print no progress, notes or summary"},
          {"help", NULL, "show this text", 0, 'h'}),
};

// Long flags are numbered past all letters.
enum { FIRST_LONG_FLAG = 256, POSITIONAL = 1 };

// The command's flags in turn, the common ones last. Null past the end.
static const Flag *command_flag(const Command *command, size_t i) {
    for (const FlagGroup *const *group = command->groups; *group; group++)
        for (const Flag *each = (*group)->flags; each->name; each++)
            if (i-- == 0)
                return each;
    return NULL;
}

static void print_group(const FlagGroup *group) {
    printf("\n");
    if (group->title)
        printf("%s:\n", group->title);
    Table table = {"ll"};
    for (const Flag *each = group->flags; each->name; each++) {
        char letter[] = {'-', each->letter, ',', 0};
        Label form = label("%3s --%s %s", each->letter ? letter : "", each->name,
                           each->value ? each->value : "");
        TABLE_ROW(&table, form.chars, each->help);
    }
    table_print(&table);
}

void print_help(const Command *command) {
    printf("usage: ampc %s %s\n\n%s.\n", command->name, command->synopsis, command->summary);
    for (const FlagGroup *const *group = command->groups; *group; group++)
        print_group(*group);
}

static int take_flag(Arguments *arguments, const Flag *given, const char *text) {
    const char *value = given->value ? text : "true";
    if (!*value)
        return report_usage("--%s needs a value", given->name);
    if (json_object_set_new(arguments->values, given->name, json_string_nocheck(value)))
        return report_error(&NO_MEMORY);
    ampc_error error;
    if ((given->traits & IS_OPTION) &&
        ampc_options_set(arguments->options, given->name, value, &error))
        return error.status == AMPC_USAGE ? report_usage("--%s", error.message)
                                          : report_error(&error);
    return EXIT_DONE;
}

static int take_model(const Command *command, Arguments *arguments, const char *word) {
    if (!arguments->model_path)
        arguments->model_path = word;
    else if (command->takes_two_models && !arguments->second_path)
        arguments->second_path = word;
    else
        return report_usage("%s takes %s, but got '%s' too", command->name,
                            command->takes_two_models ? "two models" : "one model", word);
    return EXIT_DONE;
}

static int take(const Command *command, Arguments *arguments, int code, const char *word) {
    if (code == POSITIONAL)
        return take_model(command, arguments, optarg);
    if (code == ':')
        return report_usage("%s needs a value", word);
    const Flag *each = NULL;
    for (size_t i = 0; (each = command_flag(command, i)); i++)
        if (code == FIRST_LONG_FLAG + (int)i || code == each->letter)
            return take_flag(arguments, each, optarg);
    return report_usage("%s does not take %s; see 'ampc %s --help'", command->name, word,
                        command->name);
}

static int check_complete(const Command *command, const Arguments *arguments) {
    if (!arguments->model_path)
        return report_usage("no model is given: ampc %s %s", command->name, command->synopsis);
    if (command->takes_two_models && !arguments->second_path)
        return report_usage("only one model is given: ampc %s %s", command->name,
                            command->synopsis);
    if (flag(arguments, "ir") && flag(arguments, "json"))
        return report_usage("--ir has no JSON form");
    const Flag *each = NULL;
    for (size_t i = 0; (each = command_flag(command, i)); i++)
        if ((each->traits & IS_REQUIRED) && !flag(arguments, each->name))
            return report_usage("--%s is missing: ampc %s %s", each->name, command->name,
                                command->synopsis);
    return EXIT_DONE;
}

// The command's flags as getopt_long takes them. The caller frees them.
static struct option *long_options(const Command *command) {
    size_t count = 0;
    while (command_flag(command, count))
        count++;
    struct option *known = calloc(count + 1, sizeof *known);
    for (size_t i = 0; known && i < count; i++) {
        const Flag *each = command_flag(command, i);
        known[i] = (struct option){each->name, each->value != NULL, NULL, FIRST_LONG_FLAG + (int)i};
    }
    return known;
}

int parse_arguments(const Command *command, int argc, char **argv, Arguments *arguments) {
    struct option *known = long_options(command);
    int status = known ? EXIT_DONE : report_error(&NO_MEMORY);
    while (status == EXIT_DONE && optind < argc) {
        const char *word = argv[optind];
        int code = getopt_long(argc, argv, "-:o:h", known, NULL);
        if (code == -1)
            break;
        status = take(command, arguments, code, word);
    }
    free(known);
    while (status == EXIT_DONE && optind < argc) // those after "--"
        status = take_model(command, arguments, argv[optind++]);
    return status || flag(arguments, "help") ? status : check_complete(command, arguments);
}
