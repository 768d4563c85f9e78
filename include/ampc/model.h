/* Loading, converting, describing and saving models. */
#ifndef AMPC_MODEL_H
#define AMPC_MODEL_H

#include <ampc/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A model never changes, so threads may share it. Its weights stay in its files, which may be
 * replaced or deleted but not rewritten in place while it is open. Whatever is made from a model
 * keeps it alive, so handles may be freed in any order. */
typedef struct ampc_model ampc_model;

AMPC_API ampc_status ampc_model_load(const char *path, ampc_model **model, ampc_error *error);
AMPC_API void ampc_model_free(ampc_model *model);

/* Makes the mixed-precision form of a model. */
AMPC_API ampc_status ampc_model_convert(const ampc_model *model, const ampc_options *options,
                                        ampc_model **mixed, ampc_error *error);

/* Writes the model, whole or not at all; `path` may be the file that it came from. `size`, which
 * may be null, receives the bytes written, external data included. */
AMPC_API ampc_status ampc_model_save(const ampc_model *model, const char *path,
                                     const ampc_options *options, uint64_t *size,
                                     ampc_error *error);

/* Writes the plan of a converted model, for the option "plan" to replay. */
AMPC_API ampc_status ampc_model_save_plan(const ampc_model *mixed, const char *path,
                                          ampc_error *error);

typedef enum {
    AMPC_REPORT_CONTENTS, /* JSON: inputs, outputs, opsets, operators and weights */
    AMPC_REPORT_IR,       /* the text form of the IR */
    AMPC_REPORT_SUMMARY,  /* JSON, of a converted model: counts, casts and protections */
    AMPC_REPORT_PLAN      /* JSON, of a converted model: every decision and its reason */
} ampc_report;

/* The caller frees the text with ampc_text_free. */
AMPC_API ampc_status ampc_model_report(const ampc_model *model, ampc_report report, char **text,
                                       ampc_error *error);

#ifdef __cplusplus
}
#endif

#endif
