// Policies, rules and the other options, as lines of "key value".
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"

// Only these go on to a conversion, since other options name files.
static bool is_for_conversion(const char *key) {
    static const char *const KEYS[] = {"dtype", "policy",      "allow",        "follow", "deny",
                                       "opset", "half-inputs", "half-outputs", NULL};
    for (const char *const *known = KEYS; *known; known++)
        if (strcmp(key, *known) == 0)
            return true;
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ampc_error error;
    ampc_options *options = options_with(NULL), *unused = options_with(NULL);
    char *text = strndup((const char *)data, size);
    for (char *rest = text, *value; (value = strsep(&rest, "\n"));) {
        const char *key = strsep(&value, " ");
        ampc_options *target = is_for_conversion(key) ? options : unused;
        accepted(ampc_options_set(target, key, value, &error), &error);
    }
    free(text);
    try_conversion(fixed_model(), options);
    ampc_options_free(unused);
    ampc_options_free(options);
    return 0;
}
