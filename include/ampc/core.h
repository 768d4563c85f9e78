/* Errors and options, and the rules that the whole API follows.
 *
 * Errors. The library never prints, exits or aborts. A call that can fail returns a status, and
 * describes a failure in its last argument, which may be null. Results are set only on success.
 *
 * Ownership. Arguments are borrowed until the call returns, unless its comment says otherwise. The
 * caller frees a result with the function that the comment names. Every _free function accepts
 * null, and handles may be freed in any order.
 *
 * Threads. A function that is "thread-safe" may run beside any other such function, on the same
 * handles too. One that is "exclusive" needs its first argument to itself, as every _free does.
 *
 * Files. A handle remembers the files that it was made from, and refuses to write over one under
 * any name. Only a model may replace the model, and a checkpoint the checkpoint. Writing follows
 * links and keeps a file's mode. If descriptor 0, 1 or 2 is closed, writing first fills it with one
 * that is of no use, so that no file gets the program's messages.
 *
 * Growth. A struct that callers allocate never changes. One that the library hands out by pointer
 * may gain fields at its end, and an enum may gain values. New settings come as option keys. */
#ifndef AMPC_CORE_H
#define AMPC_CORE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define AMPC_API __attribute__((visibility("default")))

typedef enum {
    AMPC_OK = 0,
    AMPC_INVALID = 1,     /* a model, a file or data is malformed, or a rule does not fit it */
    AMPC_USAGE = 2,       /* the arguments make no sense, whatever the model */
    AMPC_UNSUPPORTED = 3, /* valid ONNX that ampc cannot handle */
    AMPC_IO = 4,
    AMPC_NO_MEMORY = 5,  /* from the system, or under the option "max-memory" */
    AMPC_INTERNAL = 6,   /* a bug in ampc */
    AMPC_INACCURATE = 7, /* a conversion cannot meet its tolerance */
    AMPC_CANCELLED = 8,
    AMPC_TIMEOUT = 9,  /* the option "timeout" ran out */
    AMPC_OVERFLOW = 10 /* the option "guard" found a half tensor that overflowed */
} ampc_status;

/* It needs no setting up and no freeing, and a call that succeeds leaves it alone. */
typedef struct {
    ampc_status status;
    char message[2048]; /* one line: the file, the node and the cause */
} ampc_error;

/* Of the library in use, such as "1.2.0". The text is static. Thread-safe. */
AMPC_API const char *ampc_version(void);

/* These free text and bytes that the library returned. */
AMPC_API void ampc_text_free(char *text);
AMPC_API void ampc_bytes_free(void *bytes);

/* Settings for any call. A null pointer stands for the defaults, and a call ignores the settings
 * that do not concern it. Calls in several threads may share options that nothing changes. */
typedef struct ampc_options ampc_options;

/* Free them with ampc_options_free. Thread-safe. */
AMPC_API ampc_status ampc_options_new(ampc_options **options, ampc_error *error);
AMPC_API void ampc_options_free(ampc_options *options);

/* Keys are the command's flags without their dashes, and take the same values, which are copied. A
 * switch takes "true" or "false". Rules and globs add up; other keys replace. An unknown key or a
 * bad value is an error, and changes nothing. Exclusive.
 *
 *   precision  dtype, policy, allow, follow, deny, half-inputs, half-outputs, plan, opset
 *   saving     external-data
 *   running    strict, arithmetic, guard; advice, which has no flag, asks for notes on speed;
 *              keep-types, which has none either, keeps AMPC_POLICY from making outputs half
 *   any call   threads; timeout, in seconds; max-memory, in bytes or as 640K, 64M or 2G */
AMPC_API ampc_status ampc_options_set(ampc_options *options, const char *key, const char *value,
                                      ampc_error *error);

/* Callbacks run on the thread that called the library, so on several at once if those share the
 * options or a session. They must return, and not throw. Their text is valid until then. `user`
 * must outlive the options and whatever keeps their callbacks. A null callback removes one. */
typedef void ampc_progress_fn(void *user, const char *stage, uint64_t done, uint64_t total);
/* The log. A note tells of something that ampc did unasked, such as raising the opset. */
typedef void ampc_note_fn(void *user, const char *note);
/* Asked about every 50 ms of a long call. A result other than 0 cancels that call. */
typedef int ampc_poll_fn(void *user);

/* Each is exclusive. */
AMPC_API void ampc_options_on_progress(ampc_options *options, ampc_progress_fn *callback,
                                       void *user);
AMPC_API void ampc_options_on_note(ampc_options *options, ampc_note_fn *callback, void *user);
AMPC_API void ampc_options_on_poll(ampc_options *options, ampc_poll_fn *callback, void *user);

/* Ends every call that is given these options, now and later, with AMPC_CANCELLED. What was made
 * with them is not affected. Thread-safe, and safe in a signal handler. */
AMPC_API void ampc_options_cancel(const ampc_options *options);

#ifdef __cplusplus
}
#endif

#endif
