/* Errors and options, which the whole API shares.
 *
 * The library never prints, exits or aborts. A call that can fail returns a status, and describes
 * a failure in its last argument, which may be null. Results are set only on success. Every _free
 * function accepts null. */
#ifndef AMPC_CORE_H
#define AMPC_CORE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define AMPC_API __attribute__((visibility("default")))

typedef enum {
    AMPC_OK,
    AMPC_INVALID,     /* a model, a file or data is malformed, or a rule does not fit the model */
    AMPC_USAGE,       /* the arguments make no sense, whatever the model */
    AMPC_UNSUPPORTED, /* valid ONNX that ampc cannot handle */
    AMPC_IO,
    AMPC_NO_MEMORY,
    AMPC_INTERNAL,   /* a bug in ampc */
    AMPC_INACCURATE, /* a conversion cannot meet its tolerance */
    AMPC_CANCELLED,
    AMPC_TIMEOUT,
    AMPC_OVERFLOW /* the option "guard" found a half tensor that overflowed */
} ampc_status;

typedef struct {
    ampc_status status;
    char message[2048]; /* one line: the file, the node and the cause */
} ampc_error;

AMPC_API const char *ampc_version(void);

/* Frees text that the library returned. */
AMPC_API void ampc_text_free(char *text);

/* Settings for any call. A null pointer stands for the defaults, and a call ignores the settings
 * that do not concern it. Threads may share options that none of them changes. */
typedef struct ampc_options ampc_options;

AMPC_API ampc_status ampc_options_new(ampc_options **options, ampc_error *error);
AMPC_API void ampc_options_free(ampc_options *options);

/* Keys are the command's flags without their dashes, and take the same values, which are copied:
 * dtype, policy, allow, follow, deny, half-inputs, half-outputs, plan, opset, external-data,
 * threads, and strict ("true" or "false"). Rules and globs add up; other keys replace. */
AMPC_API ampc_status ampc_options_set(ampc_options *options, const char *key, const char *value,
                                      ampc_error *error);

/* Callbacks run on the calling thread, and their text is valid until they return. */
typedef void ampc_progress_fn(void *user, const char *stage, uint64_t done, uint64_t total);
AMPC_API void ampc_options_on_progress(ampc_options *options, ampc_progress_fn *callback,
                                       void *user);
/* A note tells of something that ampc did unasked, such as raising the opset. */
typedef void ampc_note_fn(void *user, const char *note);
AMPC_API void ampc_options_on_note(ampc_options *options, ampc_note_fn *callback, void *user);
/* Asked about every 50 ms of a long call. A result other than 0 cancels that call. */
typedef int ampc_poll_fn(void *user);
AMPC_API void ampc_options_on_poll(ampc_options *options, ampc_poll_fn *callback, void *user);

/* Ends every call that has these options, now and later, with AMPC_CANCELLED. Any thread, or a
 * signal handler, may call it while they are in use. */
AMPC_API void ampc_options_cancel(const ampc_options *options);

#ifdef __cplusplus
}
#endif

#endif
