/* Running models. */
#ifndef AMPC_RUNTIME_H
#define AMPC_RUNTIME_H

#include <ampc/model.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Numbered as in ONNX. */
typedef enum {
    AMPC_FP32 = 1,
    AMPC_UINT8 = 2,
    AMPC_INT8 = 3,
    AMPC_UINT16 = 4,
    AMPC_INT16 = 5,
    AMPC_INT32 = 6,
    AMPC_INT64 = 7,
    AMPC_BOOL = 9,
    AMPC_FP16 = 10,
    AMPC_FP64 = 11,
    AMPC_UINT32 = 12,
    AMPC_UINT64 = 13,
    AMPC_BF16 = 16
} ampc_dtype;

AMPC_API const char *ampc_dtype_name(ampc_dtype dtype); /* "fp32", "int64" */

typedef enum {
    AMPC_DENSE,    /* `data` holds the elements in row-major order */
    AMPC_SEQUENCE, /* the shape is [n], and `data` points to n dense tensors without names */
    AMPC_NONE      /* an optional that is empty; one that is not is given as its value */
} ampc_kind;

typedef struct {
    const char *name;
    ampc_dtype dtype;
    size_t rank;
    const int64_t *dims;
    const void *data;
    ampc_kind kind;
} ampc_tensor;

/* Tensors that the library made. They never change, and are valid until the list is freed. */
typedef struct ampc_tensors ampc_tensors;

AMPC_API size_t ampc_tensors_count(const ampc_tensors *tensors);
AMPC_API const ampc_tensor *ampc_tensors_items(const ampc_tensors *tensors);
AMPC_API void ampc_tensors_free(ampc_tensors *tensors);

/* A model that is prepared to run. Threads may share it, and with it one copy of the weights. A
 * failed call leaves it usable. */
typedef struct ampc_session ampc_session;

/* Converts the model first if the options hold a precision setting. Fails, naming all that is
 * missing, if the model cannot be run. The session keeps the options' threads and note callback. */
AMPC_API ampc_status ampc_session_new(const ampc_model *model, const ampc_options *options,
                                      ampc_session **session, ampc_error *error);
AMPC_API void ampc_session_free(ampc_session *session);

/* An input or output as the model declares it. It is valid as long as the session. */
typedef struct {
    const char *name;
    ampc_dtype dtype;
    int rank;                   /* negative if the shape is not declared */
    const int64_t *dims;        /* negative where the size is free */
    const char *const *symbols; /* the names of free sizes; null where there is none */
    int is_sequence;
    int may_omit; /* it has a default, or is an optional */
} ampc_port;

/* Null past the last. */
AMPC_API const ampc_port *ampc_session_input(const ampc_session *session, size_t i);
AMPC_API const ampc_port *ampc_session_output(const ampc_session *session, size_t i);

/* Runs on named inputs in any order, which are read in place. fp64 is converted for an fp32 or half
 * input, fp32 for a half one and int32 for int64, each with a note. The outputs come in the model's
 * order. */
AMPC_API ampc_status ampc_session_run(ampc_session *session, const ampc_tensor *inputs,
                                      size_t input_count, ampc_tensors **outputs,
                                      ampc_error *error);

/* Memory of the caller's, for the output of that name. */
typedef struct {
    const char *name;
    void *data;
    size_t size; /* in bytes; it may be more than the output needs */
} ampc_buffer;

/* The same, with more say. An output that has a buffer is computed there, and a buffer that is too
 * small is an error, after which the contents of all buffers are undefined. Buffers must not
 * overlap one another or an input. `outputs`, which tells the shapes and points into the buffers,
 * may be null if there are buffers. Of the options, threads, timeout, max-memory, guard and the
 * poll callback replace the session's, and ampc_options_cancel ends the run. */
AMPC_API ampc_status ampc_session_run_with(ampc_session *session, const ampc_tensor *inputs,
                                           size_t input_count, const ampc_buffer *buffers,
                                           size_t buffer_count, const ampc_options *options,
                                           ampc_tensors **outputs, ampc_error *error);

/* Times every node in the runs from now on. */
AMPC_API ampc_status ampc_session_start_profile(ampc_session *session, ampc_error *error);
/* JSON: each node that has run since, with its kernel, calls and seconds. The caller frees the
 * text with ampc_text_free. */
AMPC_API ampc_status ampc_session_profile(const ampc_session *session, char **text,
                                          ampc_error *error);

/* The samples in an .npz, an .npy, a folder of input_N.pb or NAME.npy, or a folder of those. */
typedef struct ampc_samples ampc_samples;

AMPC_API ampc_status ampc_samples_open(const char *path, const ampc_session *session,
                                       ampc_samples **samples, ampc_error *error);
AMPC_API void ampc_samples_free(ampc_samples *samples);
AMPC_API size_t ampc_samples_count(const ampc_samples *samples);
/* The path of a member of a folder of samples; null for a lone sample. */
AMPC_API const char *ampc_samples_member(const ampc_samples *samples, size_t i);
/* Tensors that their files do not name are named after the session's inputs. */
AMPC_API ampc_status ampc_samples_read(const ampc_samples *samples, size_t i,
                                       const ampc_session *session, ampc_tensors **inputs,
                                       ampc_error *error);

/* Makes up inputs, the same each time, and tells their shapes in a note. */
AMPC_API ampc_status ampc_session_make_inputs(const ampc_session *session, ampc_tensors **inputs,
                                              ampc_error *error);

/* Writes a run's outputs, whole or not at all: to an .npz, to an .npy if there is one output, and
 * otherwise as output_N.pb in a folder. */
AMPC_API ampc_status ampc_session_save_outputs(const ampc_session *session,
                                               const ampc_tensors *outputs, const char *path,
                                               ampc_error *error);

#ifdef __cplusplus
}
#endif

#endif
