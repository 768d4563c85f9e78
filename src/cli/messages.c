// All that goes to stderr: errors, notes and the progress bar.
#include <stdarg.h>
#include <time.h>
#include <unistd.h>

#include "cli.h"

enum { BAR_WIDTH = 30 };
static const double FIRST_DRAW_SECONDS = 0.3, REDRAW_SECONDS = 0.1;

static struct {
    double next_draw;
    bool is_shown;
} bar;

double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void draw_progress(void *user, const char *stage, uint64_t done, uint64_t total) {
    (void)user;
    if (seconds_now() < bar.next_draw || total == 0)
        return;
    bar.next_draw = seconds_now() + REDRAW_SECONDS;
    bar.is_shown = true;
    double share = done < total ? (double)done / (double)total : 1;
    char cells[BAR_WIDTH + 1] = {0};
    for (int i = 0; i < BAR_WIDTH; i++)
        cells[i] = i < share * BAR_WIDTH ? '#' : '.';
    fprintf(stderr, "\r[%s] %3.0f%% %s\033[K", cells, 100 * share, stage);
    fflush(stderr);
}

void clear_progress(void) {
    if (bar.is_shown)
        fputs("\r\033[K", stderr);
    fflush(stderr);
    bar.is_shown = false;
}

static void print_line(const char *prefix, const char *text) {
    clear_progress();
    print_text(stderr, prefix, text);
    fputc('\n', stderr);
}

void report_note(const char *note) {
    print_line("ampc: note: ", note);
}

static void print_note(void *user, const char *note) {
    (void)user;
    report_note(note);
}

void report_progress(const char *stage, uint64_t done, uint64_t total) {
    if (isatty(STDERR_FILENO))
        draw_progress(NULL, stage, done, total);
}

void show_progress(ampc_options *options) {
    ampc_options_on_note(options, print_note, NULL);
    bar.next_draw = seconds_now() + FIRST_DRAW_SECONDS;
    if (isatty(STDERR_FILENO))
        ampc_options_on_progress(options, draw_progress, NULL);
}

int exit_status(const ampc_error *error) {
    if (error->status == AMPC_INACCURATE)
        return EXIT_INACCURATE;
    return error->status == AMPC_USAGE ? EXIT_USAGE : EXIT_FAILED;
}

int report_error(const ampc_error *error) {
    print_line("ampc: ", error->message);
    return exit_status(error);
}

int report_failure(ampc_status status, const char *format, ...) {
    ampc_error error = {status};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    return report_error(&error);
}

static const char *warning_subject;

void set_warning_subject(const char *subject) {
    warning_subject = subject;
}

void report_warning(const char *format, ...) {
    char text[2 * sizeof(ampc_error)];
    int start = warning_subject ? snprintf(text, sizeof text, "%.1024s: ", warning_subject) : 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + start, sizeof text - (size_t)start, format, arguments);
    va_end(arguments);
    print_line("ampc: warning: ", text);
}
