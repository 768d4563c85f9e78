#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "process_group.h"

static const Command *const COMMANDS[] = {&CONVERT, &EXPLAIN, &INSPECT, &RUN, &GENERATE,
                                          &CHECK,   &BENCH,   &TRAIN,   NULL};

static void print_overview(void) {
    printf("usage: ampc COMMAND MODEL [FLAGS]\n\n"
           "Convert ONNX models to mixed precision, run them and train them.\n\n");
    Table table = {"ll"};
    for (const Command *const *command = COMMANDS; *command; command++)
        TABLE_ROW(&table, (*command)->name, (*command)->summary);
    table_print(&table);
    printf("\nSee 'ampc COMMAND --help' for its flags.\n");
}

// The library lets oneDNN keep more kernels, of up to half a megabyte each, when shapes come back.
// One pass over samples gains little by that, though the steps of training may.
static void limit_kernel_cache(const Command *command) {
    if (command != &TRAIN)
        setenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256", false);
}

static int run_command(const Command *command, int argc, char **argv) {
    Arguments arguments = {0};
    ampc_error error;
    if (ampc_options_new(&arguments.options, &error))
        return report_error(&error);
    arguments.values = json_object();
    int status = parse_arguments(command, argc, argv, &arguments);
    if (status == EXIT_DONE && flag(&arguments, "help")) {
        print_help(command);
    } else if (status == EXIT_DONE) {
        if (!flag(&arguments, "quiet"))
            show_progress(arguments.options);
        limit_kernel_cache(command);
        status = separate_streams(&arguments);
        if (status == EXIT_DONE)
            status = command->run(&arguments);
    }
    if (status != EXIT_DONE && command == &TRAIN)
        group_abandon(argc, argv, status);
    json_decref(arguments.values);
    ampc_options_free(arguments.options);
    return status;
}

static int dispatch(int argc, char **argv) {
    if (argc < 2)
        return report_usage("no command is given; see 'ampc --help'");
    const char *word = argv[1];
    for (const Command *const *command = COMMANDS; *command; command++)
        if (strcmp(word, (*command)->name) == 0)
            return run_command(*command, argc - 1, argv + 1);
    if (strcmp(word, "--version") == 0)
        printf("ampc %s\n", ampc_version());
    else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
        print_overview();
    else
        return report_usage("'%s' is not a command; see 'ampc --help'", word);
    return EXIT_DONE;
}

int main(int argc, char **argv) {
    signal(SIGXFSZ, SIG_IGN);              // a limit on file size is then an ordinary write error
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ); // so that other ranks cannot write into a line
    int status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        perror("ampc: cannot write to standard output");
        return EXIT_FAILED;
    }
    return status;
}
