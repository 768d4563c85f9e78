/* Measuring a mixed-precision model against its original, with every half tensor really rounded.
 *
 * These options concern it:
 *   "calibrate"  DATA on which ampc_model_convert finds ranges and meets the tolerance. If the
 *                caller's own rules put that out of reach, it fails with AMPC_INACCURATE.
 *   "input"      DATA for ampc_check_new. "data" is another name for it.
 *   "tolerance"  The largest relative L2 error of a float output on any sample. By default it is
 *                1e-2 for fp16 and 8e-2 for bf16. Other outputs must be equal. Outputs may have
 *                their own, by name or glob: "logits=1e-2,present.*=5e-2". These add up.
 *   "probe"      Without data or a plan, ampc_model_convert measures on made-up inputs where that
 *                is cheap. "true" forces it and "false" turns it off, as "no-probe" does. What it
 *                could not repair is in the summary, under "probe" and "warnings".
 *   "quick"      "true" makes ampc_check_new leave out the search for a rule that fixes the model.
 *   "shape"      For synthetic inputs: "batch=4" or "image=1x3x224x224". These add up. A session
 *                keeps them for ampc_session_make_inputs. */
#ifndef AMPC_CHECK_H
#define AMPC_CHECK_H

#include <ampc/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Copies one sample's named inputs into the options. Such samples count like those of "calibrate"
 * and of "input", and come after them. Exclusive. */
AMPC_API ampc_status ampc_options_add_sample(ampc_options *options, const ampc_tensor *inputs,
                                             size_t input_count, ampc_error *error);

/* The result of a comparison. It never changes, so threads may share it. */
typedef struct ampc_check ampc_check;

/* Compares any two models that have the same inputs and outputs, on synthetic inputs if the options
 * hold no data. Missing the tolerance is a result, not a failure. Free with ampc_check_free.
 * Thread-safe. */
AMPC_API ampc_status ampc_check_new(const ampc_model *original, const ampc_model *mixed,
                                    const ampc_options *options, ampc_check **check,
                                    ampc_error *error);
AMPC_API void ampc_check_free(ampc_check *check);

/* Nonzero if every output is within the tolerance on every sample. Thread-safe. */
AMPC_API int ampc_check_passed(const ampc_check *check);
/* JSON: each output's errors and, if it did not pass, the node at fault and the rule that fixes it.
 * The caller frees the text with ampc_text_free. Thread-safe. */
AMPC_API ampc_status ampc_check_report(const ampc_check *check, char **text, ampc_error *error);

/* Each writes one self-contained HTML page, whole or not at all. That of a calibrated model shows
 * ranges and errors if the options still hold its data. Thread-safe. */
AMPC_API ampc_status ampc_check_save_page(const ampc_check *check, const char *path,
                                          ampc_error *error);
AMPC_API ampc_status ampc_model_save_page(const ampc_model *mixed, const char *path,
                                          const ampc_options *options, ampc_error *error);

#ifdef __cplusplus
}
#endif

#endif
