/* Loading, converting, describing and saving models. */
#ifndef AMPC_MODEL_H
#define AMPC_MODEL_H

#include <ampc/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A model never changes, so threads may share it. Whatever is made from it keeps it alive. */
typedef struct ampc_model ampc_model;

/* The weights stay in the model's files, which may be replaced or deleted but not rewritten in
 * place while it is alive. Free it with ampc_model_free. Thread-safe. */
AMPC_API ampc_status ampc_model_load(const char *path, ampc_model **model, ampc_error *error);

/* The same for the bytes of an .onnx file that has no external data. They are copied if `release`
 * is null. Otherwise they are borrowed, and must not change until the model and all that was made
 * from it are freed: the last _free calls release(user). A load that fails does not call it. */
typedef void ampc_release_fn(void *user);
AMPC_API ampc_status ampc_model_load_bytes(const void *bytes, size_t size, ampc_release_fn *release,
                                           void *user, ampc_model **model, ampc_error *error);

AMPC_API void ampc_model_free(ampc_model *model);

/* The types that ampc can run, numbered as in ONNX. A model's ports may have ONNX's others. Of
 * those it runs the 8-bit floats and the sub-byte types too, with a byte for each element, which
 * lies in the low bits. */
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

/* Static text, such as "fp32" or "int64". Thread-safe. */
AMPC_API const char *ampc_dtype_name(ampc_dtype dtype);
/* Of an element, in bytes; 0 for a type without such a size. Thread-safe. */
AMPC_API size_t ampc_dtype_size(ampc_dtype dtype);

/* An input or output as the model declares it. Only the library allocates these. */
typedef struct {
    const char *name;
    ampc_dtype dtype;
    int rank;                   /* negative if the shape is not declared */
    const int64_t *dims;        /* negative where the size is free */
    const char *const *symbols; /* the names of free sizes; null where there is none */
    int is_sequence;
    int may_omit; /* it has a default, or is an optional */
} ampc_port;

/* Null past the last. A port is valid as long as the handle. Weights that an older file lists as
 * inputs are left out. Thread-safe. */
AMPC_API const ampc_port *ampc_model_input(const ampc_model *model, size_t i);
AMPC_API const ampc_port *ampc_model_output(const ampc_model *model, size_t i);

/* Makes the mixed-precision form of a model, and refuses the dtype "auto". Free it with
 * ampc_model_free. Thread-safe. */
AMPC_API ampc_status ampc_model_convert(const ampc_model *model, const ampc_options *options,
                                        ampc_model **mixed, ampc_error *error);

/* Converts every .onnx file in a folder and below it into the folder `output`, and copies the other
 * files. What one model gives another keeps fitting it. A rule or a glob need only match in one
 * model, and the option "calibrate" names a folder with data named after the models. The output
 * appears whole or not at all, and replaces only an empty folder or an earlier result. `report`,
 * which may be null, receives JSON with each model's summary; free it with ampc_text_free.
 * Thread-safe. */
AMPC_API ampc_status ampc_folder_convert(const char *folder, const char *output,
                                         const ampc_options *options, char **report,
                                         ampc_error *error);

/* What a job does with a path. */
typedef enum {
    AMPC_PATH_SAMPLES = 0, /* reads it, as ampc_samples_open and ampc_dataset_open do */
    AMPC_PATH_MODEL = 1,   /* writes a model, with any data file */
    AMPC_PATH_OUTPUTS = 2, /* writes a run's outputs */
    AMPC_PATH_FILE = 3     /* writes any other file, such as a plan or a page */
} ampc_path_kind;

typedef struct {
    ampc_path_kind kind;
    const char *name; /* for messages, such as "--report" */
    const char *path; /* null is passed over */
} ampc_path;

/* Fails if, among these paths, the model's files and those that the options name, an output is an
 * input or another output, or if a model or a file cannot be written. It writes nothing. Saving
 * checks its own path in any case; call this to hear of all of them before long work.
 * Thread-safe. */
AMPC_API ampc_status ampc_model_check_paths(const ampc_model *model, const ampc_options *options,
                                            const ampc_path *paths, size_t count,
                                            ampc_error *error);

/* Writes the model, whole or not at all; `path` may be the file that it came from. `size`, which
 * may be null, receives the bytes written, external data included. Thread-safe. */
AMPC_API ampc_status ampc_model_save(const ampc_model *model, const char *path,
                                     const ampc_options *options, uint64_t *size,
                                     ampc_error *error);

/* The bytes of an .onnx file with all its weights, which ONNX limits to 2 GB. Free them with
 * ampc_bytes_free. Thread-safe. */
AMPC_API ampc_status ampc_model_save_bytes(const ampc_model *model, const ampc_options *options,
                                           void **bytes, size_t *size, ampc_error *error);

/* Writes the plan of a converted model, for the option "plan" to replay. Thread-safe. */
AMPC_API ampc_status ampc_model_save_plan(const ampc_model *mixed, const char *path,
                                          ampc_error *error);

typedef enum {
    AMPC_REPORT_CONTENTS = 0, /* JSON: inputs, outputs, opsets, operators and weights */
    AMPC_REPORT_IR = 1,       /* the text form of the IR */
    AMPC_REPORT_SUMMARY = 2,  /* JSON, of a converted model: counts, casts and protections */
    AMPC_REPORT_PLAN = 3,     /* JSON, of a converted model: every decision and its reason */
    AMPC_REPORT_METADATA = 4  /* JSON: the producer, version, descriptions and metadata_props */
} ampc_report;

/* Free the text with ampc_text_free. Thread-safe. */
AMPC_API ampc_status ampc_model_report(const ampc_model *model, ampc_report report, char **text,
                                       ampc_error *error);

#ifdef __cplusplus
}
#endif

#endif
