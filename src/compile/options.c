#include "compile/options.h"

#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "runtime/isa.h"

int parse_choice(const char *text, const char *const *choices) {
    for (int i = 0; choices[i]; i++)
        if (same(text, choices[i]))
            return i;
    Text list = text_new(scratch_arena());
    for (int i = 0; choices[i]; i++)
        text_add(&list, "%s%s", i == 0 ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
    fail_as(STATUS_USAGE, "'%s' is not %s", text, list.chars);
}

void options_set_dtype(ampc_options *options, const char *text) {
    options->has_auto_dtype = strcasecmp(text, "auto") == 0;
    if (!options->has_auto_dtype)
        policy_set_dtype(&options->policy, text);
    else if (!options->policy.half_is_stated) // or the same flags would conflict on some CPUs only
        options->policy.half = isa_has_fast_bf16() ? DTYPE_BF16 : DTYPE_F16;
}

void options_set_arithmetic(ampc_options *options, const char *text) {
    static const char *const NAMES[] = {
        [ARITHMETIC_AUTO] = "auto", [ARITHMETIC_FP32] = "fp32", [ARITHMETIC_HALF] = "half", NULL};
    options->arithmetic = (Arithmetic)parse_choice(text, NAMES);
    options->has_arithmetic = true;
}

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
