#include "compile/options.h"

#include <stdarg.h>
#include <stdio.h>

void send_note(const ampc_options *options, const char *format, ...) {
    if (!options->note)
        return;
    char note[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
    make_printable(note);
    options->note(options->note_user, note);
}
