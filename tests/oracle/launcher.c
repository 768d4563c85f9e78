// The command, started once and forked for each call. Loading oneDNN takes far longer than most
// tests' work, above all under the sanitizers. launcher.py is the other side.
//
// A request on stdin is the number of arguments and then each one, all ended by zero bytes. The
// reply on the descriptor that argv[1] names is the wait status. stdout and stderr are the call's.
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/sanitizer.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

enum { TIMEOUT_SECONDS = 300 };

// The linker's --wrap gives these names.
int __real_main(int argc, char **argv); // NOLINT(bugprone-reserved-identifier)
int __wrap_main(int argc, char **argv); // NOLINT(bugprone-reserved-identifier)

static char *read_word(void) {
    char *word = NULL;
    if (getdelim(&word, &(size_t){0}, '\0', stdin) < 0)
        _exit(0);
    return word;
}

static _Noreturn void run_command(int count, char **words) {
    alarm(TIMEOUT_SECONDS);
    if (!freopen("/dev/null", "r", stdin))
        abort();
    int status = __real_main(count, words);
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#endif
    _exit(status); // oneDNN's destructors are slow too
}

int __wrap_main(int argc, char **argv) {
    int replies = (int)strtol(argv[argc - 1], NULL, 10);
    for (;;) {
        char *number = read_word();
        int count = (int)strtol(number, NULL, 10), status = 0;
        free(number);
        char **words = calloc((size_t)count + 1, sizeof *words);
        for (int i = 0; i < count; i++)
            words[i] = read_word();
        pid_t child = fork();
        if (child == 0)
            run_command(count, words);
        if (child < 0 || waitpid(child, &status, 0) < 0 || dprintf(replies, "%d\n", status) < 0)
            abort();
        for (int i = 0; i < count; i++)
            free(words[i]);
        free(words);
    }
}
