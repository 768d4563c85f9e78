/* Running models. */
#ifndef AMPC_RUNTIME_H
#define AMPC_RUNTIME_H

#include <ampc/model.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a tensor's `data` means. Any other form of value will come as another kind. */
typedef enum {
    AMPC_DENSE = 0,    /* the elements in row-major order; a bool is a byte that is 0 or 1 */
    AMPC_SEQUENCE = 1, /* the shape is [n], and `data` points to n dense tensors without names */
    AMPC_NONE = 2      /* an optional that is empty; one that is not is given as its value */
} ampc_kind;

/* A view of memory, which it does not own. */
typedef struct {
    const char *name;
    ampc_dtype dtype;
    size_t rank;
    const int64_t *dims;
    const void *data;
    ampc_kind kind;
} ampc_tensor;

/* Tensors that the library made. They never change, and are valid until the list is freed, on any
 * thread. Two of them may share their data. */
typedef struct ampc_tensors ampc_tensors;

/* These two are thread-safe. */
AMPC_API size_t ampc_tensors_count(const ampc_tensors *tensors);
AMPC_API const ampc_tensor *ampc_tensors_items(const ampc_tensors *tensors);
AMPC_API void ampc_tensors_free(ampc_tensors *tensors);
/* Lets go of one of a run's outputs before the others, whose data stays valid. Its kind becomes
 * AMPC_NONE. Exclusive. */
AMPC_API void ampc_tensors_drop(ampc_tensors *tensors, size_t i);

/* A model that is prepared to run. Threads may share it, and with it one copy of the weights. A
 * failed call leaves it usable. */
typedef struct ampc_session ampc_session;

/* Converts the model first if the options hold a precision setting or, for a model without half
 * types, if AMPC_POLICY does. The option "arithmetic", or else AMPC_POLICY's, applies to any model.
 * Fails, naming all that is missing, if the model cannot be run. The session keeps, for its later
 * calls, the options' threads, guard, note and poll callbacks, timeout and max-memory; the last two
 * do not bind this call. Free it with ampc_session_free. Thread-safe. */
AMPC_API ampc_status ampc_session_new(const ampc_model *model, const ampc_options *options,
                                      ampc_session **session, ampc_error *error);
AMPC_API void ampc_session_free(ampc_session *session);

/* As ampc_model_input and ampc_model_output, after any conversion. Thread-safe. */
AMPC_API const ampc_port *ampc_session_input(const ampc_session *session, size_t i);
AMPC_API const ampc_port *ampc_session_output(const ampc_session *session, size_t i);

/* Runs on named inputs in any order, which are read in place. fp64 is converted for an fp32 or half
 * input, fp32 for a half one and int32 for int64, each with a note. The outputs come in the model's
 * order. Free them with ampc_tensors_free. Thread-safe. */
AMPC_API ampc_status ampc_session_run(ampc_session *session, const ampc_tensor *inputs,
                                      size_t input_count, ampc_tensors **outputs,
                                      ampc_error *error);

/* Memory of the caller's, for the dense output of that name. */
typedef struct {
    const char *name;
    void *data;
    size_t size; /* in bytes; it may be more than the output needs */
} ampc_buffer;

/* As ampc_session_run, with buffers for any of the outputs and with options, both of which may be
 * null. Buffers must not overlap one another or an input. One that is too small is an error, and
 * after any error their contents are undefined. `outputs` tells the shapes and points into the
 * buffers; it may be null if there are buffers. Where the options set threads, guard, timeout,
 * max-memory or the poll callback, those replace the session's. Thread-safe. */
AMPC_API ampc_status ampc_session_run_with(ampc_session *session, const ampc_tensor *inputs,
                                           size_t input_count, const ampc_buffer *buffers,
                                           size_t buffer_count, const ampc_options *options,
                                           ampc_tensors **outputs, ampc_error *error);

/* Frees the workspaces and outputs that the session keeps for later runs, which then allocate them
 * again. Runs in progress keep theirs. Thread-safe. */
AMPC_API void ampc_session_trim(ampc_session *session);

/* Times every node in the runs from now on, starting from zero. Thread-safe. */
AMPC_API ampc_status ampc_session_start_profile(ampc_session *session, ampc_error *error);
/* JSON: each node of the runs that have succeeded since, with its kernel, calls and seconds. Free
 * the text with ampc_text_free. Thread-safe. */
AMPC_API ampc_status ampc_session_profile(const ampc_session *session, char **text,
                                          ampc_error *error);

/* The samples in an .npz, an .npy, a folder of input_N.pb or NAME.npy, or a folder of those. Where
 * a file stacks rows for a model of fixed batch size, each batch of them is a sample. */
typedef struct ampc_samples ampc_samples;

/* Checks that each sample has the session's inputs. Other arrays are passed over, with a note. The
 * samples serve any session that has the same inputs. Free them with ampc_samples_free.
 * Thread-safe. */
AMPC_API ampc_status ampc_samples_open(const char *path, const ampc_session *session,
                                       ampc_samples **samples, ampc_error *error);
AMPC_API void ampc_samples_free(ampc_samples *samples);
/* Thread-safe. */
AMPC_API size_t ampc_samples_count(const ampc_samples *samples);
/* The path of the member of a folder of samples that holds this one, which is valid as long as they
 * are; null if there is no such folder. Thread-safe. */
AMPC_API const char *ampc_samples_member(const ampc_samples *samples, size_t i);
/* Tensors that their files do not name are named after the session's inputs. Free them with
 * ampc_tensors_free. Thread-safe. */
AMPC_API ampc_status ampc_samples_read(const ampc_samples *samples, size_t i,
                                       const ampc_session *session, ampc_tensors **inputs,
                                       ampc_error *error);
/* Runs sample `*next` and those that are stacked after it in its file, stacks their outputs in the
 * same way, and moves `*next` past them. Of the options, which may be null, only the progress
 * callback is used. Free the outputs with ampc_tensors_free. Thread-safe. */
AMPC_API ampc_status ampc_samples_run(const ampc_samples *samples, size_t *next,
                                      ampc_session *session, const ampc_options *options,
                                      ampc_tensors **outputs, ampc_error *error);

/* Makes up inputs, the same each time, and tells their shapes in a note. Free them with
 * ampc_tensors_free. Thread-safe. */
AMPC_API ampc_status ampc_session_make_inputs(const ampc_session *session, ampc_tensors **inputs,
                                              ampc_error *error);

/* Writes a run's outputs, whole or not at all: to an .npz, to an .npy if there is one output, and
 * otherwise as output_N.pb in a folder. Thread-safe. */
AMPC_API ampc_status ampc_session_save_outputs(const ampc_session *session,
                                               const ampc_tensors *outputs, const char *path,
                                               ampc_error *error);

#ifdef __cplusplus
}
#endif

#endif
