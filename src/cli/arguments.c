// The flags that commands share, the help, and the parser.
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

// clang-format off
#define POLICY_GROUP(...) {"Precision", FLAGS(__VA_ARGS__,                                         \
    {"policy", "TYPES", "the types of parameters, compute and outputs: p=f16,c=f16,o=f32",         \
     IS_OPTION},                                                                                   \
    {"allow", "RULES", "run these in half: operators and node names, as in 'Gelu,node:/head/*'",   \
     IS_OPTION},                                                                                   \
    {"follow", "RULES", "run these in whichever precision needs fewer casts", IS_OPTION},          \
    {"deny", "RULES", "keep these in fp32", IS_OPTION},                                            \
    {"plan", "FILE", "take the precisions from a plan that --save-plan wrote", IS_OPTION})}
// clang-format on

const FlagGroup POLICY_FLAGS = POLICY_GROUP(
    {"dtype", "TYPE", "the half type: fp16 (the default) or bf16; fp32 widens a half model",
     IS_OPTION});

// Only what runs here may depend on this CPU.
const FlagGroup RUNNING_POLICY_FLAGS = POLICY_GROUP(
    {"dtype", "TYPE", "use this half type: fp16, bf16, or auto for this CPU's fastest", IS_OPTION},
    {"arithmetic", "KIND",
     "the operands of matmuls and convolutions: auto (the default), fp32 or half",
     IS_OPTION | IS_SPELLED_OUT});

const FlagGroup INTERFACE_FLAGS = {
    "The model's interface",
    FLAGS({"half-inputs", "GLOB", "make these inputs half", IS_OPTION},
          {"half-outputs", "GLOB", "make these outputs half", IS_OPTION},
          {"target", "portable|onnxruntime", "for onnxruntime, softmaxes and norms may be half too",
           IS_OPTION | IS_SPELLED_OUT},
          {"opset", "N", "upgrade the model to this ONNX opset", IS_OPTION}),
};

const FlagGroup CALIBRATION_FLAGS = {
    "Accuracy",
    FLAGS({"calibrate", "DATA", "measure on these samples, and keep in fp32 what needs it",
           IS_OPTION},
          TOLERANCE_FLAG,
          {"probe", NULL, "measure on made-up inputs even if the model is large, or has a plan",
           IS_OPTION | IS_SPELLED_OUT},
          {"no-probe", NULL, "without data, decide from the graph alone",
           IS_OPTION | IS_SPELLED_OUT}),
};

const FlagGroup COMMON_FLAGS = {
    "For every command",
    FLAGS({"json", NULL, "print the result as JSON"},
          {"threads", "N", "how many threads to use (default: one per core)", IS_OPTION},
          {"quiet", NULL, "print no progress, notes or summary"},
          {"help", NULL, "show this text", 0, 'h'}),
};

// A command that has one of these flags takes it under the other name too.
static const char *const SYNONYMS[][2] = {{"input", "data"}};

// Long flags are numbered past all letters, and each one's synonym comes after it.
enum { FIRST_LONG_FLAG = 256, POSITIONAL = 1 };

static int code_of(size_t i, bool is_synonym) {
    return FIRST_LONG_FLAG + 2 * (int)i + is_synonym;
}

// Null if it has none.
static const char *synonym_of(const Flag *flag) {
    for (size_t i = 0; i < sizeof SYNONYMS / sizeof *SYNONYMS; i++)
        for (int side = 0; side < 2; side++)
            if (strcmp(flag->name, SYNONYMS[i][side]) == 0)
                return SYNONYMS[i][!side];
    return NULL;
}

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
        const char *value = each->value ? each->value : "";
        Label form = label("%3s --%s %s", each->letter ? letter : "", each->name, value);
        TABLE_ROW(&table, form.chars, each->help);
        if (synonym_of(each))
            TABLE_ROW(&table, label("    --%s %s", synonym_of(each), value).chars,
                      label("the same as --%s", each->name).chars);
    }
    table_print(&table);
}

void print_help(const Command *command) {
    printf("usage: ampc %s %s\n\n%s.\n", command->name, command->synopsis, command->summary);
    for (const FlagGroup *const *group = command->groups; *group; group++)
        print_group(*group);
}

// Null if memory is short.
static json_t *value_after(const char *earlier, const char *value) {
    char *list = earlier ? malloc(strlen(earlier) + strlen(value) + sizeof ",") : NULL;
    if (list)
        sprintf(list, "%s,%s", earlier, value);
    json_t *joined = json_string_nocheck(earlier ? list : value);
    free(list);
    return joined;
}

// A flag whose value is shown as "a|b" takes only those.
static bool is_offered(const Flag *given, const char *value) {
    bool is_list = given->value && strchr(given->value, '|');
    return !is_list || (!strchr(value, '|') &&
                        strstr(label("|%s|", given->value).chars, label("|%s|", value).chars));
}

static int take_flag(Arguments *arguments, const Flag *given, bool is_synonym, const char *text) {
    const char *name = is_synonym ? synonym_of(given) : given->name;
    const char *value = given->value ? text : "true", *earlier = flag(arguments, given->name);
    if (!*value)
        return report_usage("--%s needs a value", name);
    if (!is_offered(given, value))
        return report_usage("--%s takes %s, not '%s'", name, given->value, value);
    // Someone who gives both takes them for two things, and would lose one.
    if (earlier && synonym_of(given) && strcmp(earlier, value) != 0 &&
        is_synonym != (flag(arguments, synonym_of(given)) != NULL))
        return report_usage("--%s is another name for --%s; give one of them", synonym_of(given),
                            given->name);
    json_t *kept = value_after(given->traits & IS_LIST ? earlier : NULL, value);
    if (json_object_set_new(arguments->values, given->name, kept) ||
        json_object_set(arguments->values, name, kept))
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
        if (code == code_of(i, false) || code == code_of(i, true) || code == each->letter)
            return take_flag(arguments, each, code == code_of(i, true), optarg);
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

// Whether the word is --NAME or --NAME=VALUE.
static bool spells_out(const char *word, const char *name) {
    return strncmp(word, "--", 2) == 0 && strcspn(word + 2, "=") == strlen(name) &&
           strncmp(word + 2, name, strlen(name)) == 0;
}

// The flags that the word may mean, as getopt_long takes them. The caller frees them.
static struct option *long_options(const Command *command, const char *word) {
    size_t count = 0;
    while (command_flag(command, count))
        count++;
    struct option *known = calloc(count + 1, sizeof *known), *next = known;
    for (size_t i = 0; known && i < count; i++) {
        const Flag *each = command_flag(command, i);
        bool is_synonym = synonym_of(each) && spells_out(word, synonym_of(each));
        if (!(each->traits & IS_SPELLED_OUT) || spells_out(word, each->name))
            *next++ = (struct option){is_synonym ? synonym_of(each) : each->name,
                                      each->value != NULL, NULL, code_of(i, is_synonym)};
    }
    return known;
}

int parse_arguments(const Command *command, int argc, char **argv, Arguments *arguments) {
    int status = EXIT_DONE;
    while (status == EXIT_DONE && optind < argc) {
        const char *word = argv[optind];
        struct option *known = long_options(command, word);
        if (!known)
            return report_error(&NO_MEMORY);
        int code = getopt_long(argc, argv, "-:o:h", known, NULL);
        free(known);
        if (code == -1)
            break;
        status = take(command, arguments, code, word);
    }
    while (status == EXIT_DONE && optind < argc) // those after "--"
        status = take_model(command, arguments, argv[optind++]);
    return status || flag(arguments, "help") ? status : check_complete(command, arguments);
}
