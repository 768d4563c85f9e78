// The command, started once and forked for each call. Loading oneDNN takes far longer than most
// tests' work, above all under the sanitizers. launcher.py is the other side.
//
// A request on stdin is the number of arguments and then each one, all ended by zero bytes. The
// reply on the descriptor that argv[1] names is the wait status. stdout and stderr are the call's.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/sanitizer.h"

enum { TIMEOUT_SECONDS = 300, SURPLUSES = 4093 };

// The linker's --wrap gives these names.
int __real_main(int argc, char **argv); // NOLINT(bugprone-reserved-identifier)
int __wrap_main(int argc, char **argv); // NOLINT(bugprone-reserved-identifier)

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
size_t __sanitizer_get_current_allocated_bytes(void); // NOLINT(bugprone-reserved-identifier)

// Libraries keep some memory for good, and a search for leaks costs ten calls' time. So it is
// skipped when a call leaves just as many bytes as an earlier one that was searched in vain.
static int run_main(int count, char **words, size_t *harmless) {
    size_t before = __sanitizer_get_current_allocated_bytes();
    int status = __real_main(count, words);
    size_t surplus = __sanitizer_get_current_allocated_bytes() - before;
    if (harmless[surplus % SURPLUSES] != surplus)
        __lsan_do_leak_check();
    harmless[surplus % SURPLUSES] = surplus;
    return status;
}
#else
#define run_main(count, words, harmless) ((void)(harmless), __real_main(count, words))
#endif

static char *read_word(void) {
    char *word = NULL;
    if (getdelim(&word, &(size_t){0}, '\0', stdin) < 0)
        _exit(0);
    return word;
}

int __wrap_main(int argc, char **argv) {
    int replies = (int)strtol(argv[argc - 1], NULL, 10);
    size_t *harmless = mmap(NULL, SURPLUSES * sizeof *harmless, PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (;;) {
        char *number = read_word();
        int count = (int)strtol(number, NULL, 10), status = 0;
        free(number);
        char **words = calloc((size_t)count + 1, sizeof *words);
        for (int i = 0; i < count; i++)
            words[i] = read_word();
        pid_t child = fork();
        if (child == 0) {
            alarm(TIMEOUT_SECONDS);
            if (!freopen("/dev/null", "r", stdin))
                abort();
            _exit(run_main(count, words, harmless)); // oneDNN's destructors are slow too
        }
        if (child < 0 || waitpid(child, &status, 0) < 0 || dprintf(replies, "%d\n", status) < 0)
            abort();
        for (int i = 0; i < count; i++)
            free(words[i]);
        free(words);
    }
}
