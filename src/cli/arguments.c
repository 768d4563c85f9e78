#include <getopt.h>
#include <string.h>

#include "cli.h"

static const struct {
    const char *name, *value, *help; // a switch has no value
    bool is_option;                  // of the library, under the same name
} FLAGS[FLAG_COUNT] = {
    [FLAG_OUTPUT] = {"output", "OUT", "where to write the result"},
    [FLAG_INPUT] = {"input", "DATA", "an .npz, an .npy, or a folder of input_N.pb or NAME.npy"},
    [FLAG_DTYPE] = {"dtype", "TYPE", "the half type: fp16 or bf16", true},
    [FLAG_POLICY] = {"policy", "TYPES", "of parameters, compute and outputs: p=f16,c=f16,o=f32",
                     true},
    [FLAG_ALLOW] = {"allow", "R", "run in half; R is a list of operator types and node:GLOBs",
                    true},
    [FLAG_FOLLOW] = {"follow", "R", "run in whichever precision needs fewer casts", true},
    [FLAG_DENY] = {"deny", "R", "keep in fp32", true},
    [FLAG_PLAN] = {"plan", "FILE", "replay a saved plan", true},
    [FLAG_HALF_INPUTS] = {"half-inputs", "GLOB", "make these inputs half", true},
    [FLAG_HALF_OUTPUTS] = {"half-outputs", "GLOB", "make these outputs half", true},
    [FLAG_OPSET] = {"opset", "N", "raise the model to this opset", true},
    [FLAG_SAVE_PLAN] = {"save-plan", "FILE", "write every decision and its reason as JSON"},
    [FLAG_EXTERNAL_DATA] = {"external-data", "NAME", "put the weights in this file beside OUT",
                            true},
    [FLAG_STRICT] = {"strict", NULL, "round every half tensor, as a GPU does", true},
    [FLAG_RUNS] = {"runs", "N", "how many runs to time"},
    [FLAG_PROFILE] = {"profile", NULL, "show each node's time and kernel"},
    [FLAG_IR] = {"ir", NULL, "print the graph as text"},
    [FLAG_JSON] = {"json", NULL, "print the result as JSON"},
    [FLAG_THREADS] = {"threads", "N", "how many threads to use (default: one per core)", true},
    [FLAG_QUIET] = {"quiet", NULL, "print no progress, notes or summary"},
    [FLAG_HELP] = {"help", NULL, "show this text"},
};

// Long flags are numbered past all letters.
enum { FIRST_LONG_FLAG = 256, POSITIONAL = 1 };

static bool in(FlagSet set, Flag flag) {
    return (set >> flag) & 1;
}

static const char *short_form(Flag flag) {
    return flag == FLAG_OUTPUT ? "-o, " : flag == FLAG_HELP ? "-h, " : "    ";
}

void print_help(const Command *command) {
    printf("usage: ampc %s %s\n\n%s.\n\n", command->name, command->synopsis, command->summary);
    Table table = {"ll"};
    for (Flag flag = 0; flag < FLAG_COUNT; flag++) {
        if (!in(command->flags | COMMON_FLAGS, flag))
            continue;
        char form[64];
        snprintf(form, sizeof form, "%s--%s %s", short_form(flag), FLAGS[flag].name,
                 FLAGS[flag].value ? FLAGS[flag].value : "");
        TABLE_ROW(&table, form, FLAGS[flag].help);
    }
    table_print(&table);
}

static int take_flag(Arguments *arguments, Flag flag, const char *value) {
    arguments->values[flag] = value ? value : "true";
    if (value && !*value)
        return report_usage("--%s needs a value", FLAGS[flag].name);
    ampc_error error;
    if (FLAGS[flag].is_option &&
        ampc_options_set(arguments->options, FLAGS[flag].name, arguments->values[flag], &error))
        return error.status == AMPC_USAGE ? report_usage("--%s", error.message)
                                          : report_error(&error);
    return EXIT_DONE;
}

static int take_model(const Command *command, Arguments *arguments, const char *word) {
    if (arguments->model_path)
        return report_usage("%s takes one model, but got '%s' too", command->name, word);
    arguments->model_path = word;
    return EXIT_DONE;
}

static int take(const Command *command, Arguments *arguments, int code, const char *word) {
    if (code == POSITIONAL)
        return take_model(command, arguments, optarg);
    if (code == ':')
        return report_usage("%s needs a value", word);
    int flag = code == 'o' ? FLAG_OUTPUT : code == 'h' ? FLAG_HELP : code - FIRST_LONG_FLAG;
    if (flag < 0 || !in(command->flags | COMMON_FLAGS, (Flag)flag))
        return report_usage("%s does not take %s; see 'ampc %s --help'", command->name, word,
                            command->name);
    return take_flag(arguments, (Flag)flag, optarg);
}

static int check_complete(const Command *command, const Arguments *arguments) {
    if (!arguments->model_path)
        return report_usage("no model is given: ampc %s %s", command->name, command->synopsis);
    if (arguments->values[FLAG_IR] && arguments->values[FLAG_JSON])
        return report_usage("--ir has no JSON form");
    for (Flag flag = 0; flag < FLAG_COUNT; flag++)
        if (in(command->required, flag) && !arguments->values[flag])
            return report_usage("--%s is missing: ampc %s %s", FLAGS[flag].name, command->name,
                                command->synopsis);
    return EXIT_DONE;
}

int parse_arguments(const Command *command, int argc, char **argv, Arguments *arguments) {
    struct option known[FLAG_COUNT + 1] = {0};
    for (Flag flag = 0; flag < FLAG_COUNT; flag++)
        known[flag] = (struct option){FLAGS[flag].name, FLAGS[flag].value != NULL, NULL,
                                      FIRST_LONG_FLAG + (int)flag};
    int status = EXIT_DONE;
    while (status == EXIT_DONE && optind < argc) {
        const char *word = argv[optind];
        int code = getopt_long(argc, argv, "-:o:h", known, NULL);
        if (code == -1)
            break;
        status = take(command, arguments, code, word);
    }
    while (status == EXIT_DONE && optind < argc) // those after "--"
        status = take_model(command, arguments, argv[optind++]);
    return status || arguments->values[FLAG_HELP] ? status : check_complete(command, arguments);
}
