// The public API's handles, for tests. Each ends with the arena.
#pragma once

#include "api/api.h"
#include "support.h"

#define ASSERT_OK(call) cr_assert_eq(call, AMPC_OK, "%s", error.message)
// Both need an `ampc_error error` that the call writes to.
#define ASSERT_REFUSED(wanted, words, call)                                                        \
    do {                                                                                           \
        cr_assert_eq(call, wanted, "%s", error.message);                                           \
        cr_assert(strstr(error.message, words), "%s", error.message);                              \
    } while (0)

// From the IR's text form, under the name "test.onnx".
ampc_model *model_for(Arena *arena, const char *source);
ampc_session *session_for(Arena *arena, const char *source, const ampc_options *options);
ampc_options *options_for(Arena *arena, const char *key, const char *value); // the key may be null
void own_tensors(Arena *arena, ampc_tensors *tensors);
