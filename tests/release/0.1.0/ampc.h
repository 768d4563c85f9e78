/* The declarations of ampc 0.1.0, without their comments. Never edit this file. */
#include <stddef.h>
#include <stdint.h>

#define AMPC_API
typedef enum {
    AMPC_OK = 0,
    AMPC_INVALID = 1,
    AMPC_USAGE = 2,
    AMPC_UNSUPPORTED = 3,
    AMPC_IO = 4,
    AMPC_NO_MEMORY = 5,
    AMPC_INTERNAL = 6,
    AMPC_INACCURATE = 7,
    AMPC_CANCELLED = 8,
    AMPC_TIMEOUT = 9,
    AMPC_OVERFLOW = 10
} ampc_status;
typedef struct {
    ampc_status status;
    char message[2048];
} ampc_error;
AMPC_API const char *ampc_version(void);
AMPC_API void ampc_text_free(char *text);
AMPC_API void ampc_bytes_free(void *bytes);
typedef struct ampc_options ampc_options;
AMPC_API ampc_status ampc_options_new(ampc_options **options, ampc_error *error);
AMPC_API void ampc_options_free(ampc_options *options);
AMPC_API ampc_status ampc_options_set(ampc_options *options, const char *key, const char *value,
                                      ampc_error *error);
typedef void ampc_progress_fn(void *user, const char *stage, uint64_t done, uint64_t total);
typedef void ampc_note_fn(void *user, const char *note);
typedef int ampc_poll_fn(void *user);
AMPC_API void ampc_options_on_progress(ampc_options *options, ampc_progress_fn *callback,
                                       void *user);
AMPC_API void ampc_options_on_note(ampc_options *options, ampc_note_fn *callback, void *user);
AMPC_API void ampc_options_on_poll(ampc_options *options, ampc_poll_fn *callback, void *user);
AMPC_API void ampc_options_cancel(const ampc_options *options);
typedef struct ampc_model ampc_model;
AMPC_API ampc_status ampc_model_load(const char *path, ampc_model **model, ampc_error *error);
typedef void ampc_release_fn(void *user);
AMPC_API ampc_status ampc_model_load_bytes(const void *bytes, size_t size, ampc_release_fn *release,
                                           void *user, ampc_model **model, ampc_error *error);
AMPC_API void ampc_model_free(ampc_model *model);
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
AMPC_API const char *ampc_dtype_name(ampc_dtype dtype);
AMPC_API size_t ampc_dtype_size(ampc_dtype dtype);
typedef struct {
    const char *name;
    ampc_dtype dtype;
    int rank;
    const int64_t *dims;
    const char *const *symbols;
    int is_sequence;
    int may_omit;
} ampc_port;
AMPC_API const ampc_port *ampc_model_input(const ampc_model *model, size_t i);
AMPC_API const ampc_port *ampc_model_output(const ampc_model *model, size_t i);
AMPC_API ampc_status ampc_model_convert(const ampc_model *model, const ampc_options *options,
                                        ampc_model **mixed, ampc_error *error);
AMPC_API ampc_status ampc_model_save(const ampc_model *model, const char *path,
                                     const ampc_options *options, uint64_t *size,
                                     ampc_error *error);
AMPC_API ampc_status ampc_model_save_bytes(const ampc_model *model, const ampc_options *options,
                                           void **bytes, size_t *size, ampc_error *error);
AMPC_API ampc_status ampc_model_save_plan(const ampc_model *mixed, const char *path,
                                          ampc_error *error);
typedef enum {
    AMPC_REPORT_CONTENTS = 0,
    AMPC_REPORT_IR = 1,
    AMPC_REPORT_SUMMARY = 2,
    AMPC_REPORT_PLAN = 3
} ampc_report;
AMPC_API ampc_status ampc_model_report(const ampc_model *model, ampc_report report, char **text,
                                       ampc_error *error);
typedef enum { AMPC_DENSE = 0, AMPC_SEQUENCE = 1, AMPC_NONE = 2 } ampc_kind;
typedef struct {
    const char *name;
    ampc_dtype dtype;
    size_t rank;
    const int64_t *dims;
    const void *data;
    ampc_kind kind;
} ampc_tensor;
typedef struct ampc_tensors ampc_tensors;
AMPC_API size_t ampc_tensors_count(const ampc_tensors *tensors);
AMPC_API const ampc_tensor *ampc_tensors_items(const ampc_tensors *tensors);
AMPC_API void ampc_tensors_free(ampc_tensors *tensors);
typedef struct ampc_session ampc_session;
AMPC_API ampc_status ampc_session_new(const ampc_model *model, const ampc_options *options,
                                      ampc_session **session, ampc_error *error);
AMPC_API void ampc_session_free(ampc_session *session);
AMPC_API const ampc_port *ampc_session_input(const ampc_session *session, size_t i);
AMPC_API const ampc_port *ampc_session_output(const ampc_session *session, size_t i);
AMPC_API ampc_status ampc_session_run(ampc_session *session, const ampc_tensor *inputs,
                                      size_t input_count, ampc_tensors **outputs,
                                      ampc_error *error);
typedef struct {
    const char *name;
    void *data;
    size_t size;
} ampc_buffer;
AMPC_API ampc_status ampc_session_run_with(ampc_session *session, const ampc_tensor *inputs,
                                           size_t input_count, const ampc_buffer *buffers,
                                           size_t buffer_count, const ampc_options *options,
                                           ampc_tensors **outputs, ampc_error *error);
AMPC_API ampc_status ampc_session_start_profile(ampc_session *session, ampc_error *error);
AMPC_API ampc_status ampc_session_profile(const ampc_session *session, char **text,
                                          ampc_error *error);
typedef struct ampc_samples ampc_samples;
AMPC_API ampc_status ampc_samples_open(const char *path, const ampc_session *session,
                                       ampc_samples **samples, ampc_error *error);
AMPC_API void ampc_samples_free(ampc_samples *samples);
AMPC_API size_t ampc_samples_count(const ampc_samples *samples);
AMPC_API const char *ampc_samples_member(const ampc_samples *samples, size_t i);
AMPC_API ampc_status ampc_samples_read(const ampc_samples *samples, size_t i,
                                       const ampc_session *session, ampc_tensors **inputs,
                                       ampc_error *error);
AMPC_API ampc_status ampc_session_make_inputs(const ampc_session *session, ampc_tensors **inputs,
                                              ampc_error *error);
AMPC_API ampc_status ampc_session_save_outputs(const ampc_session *session,
                                               const ampc_tensors *outputs, const char *path,
                                               ampc_error *error);
AMPC_API ampc_status ampc_options_add_sample(ampc_options *options, const ampc_tensor *inputs,
                                             size_t input_count, ampc_error *error);
typedef struct ampc_check ampc_check;
AMPC_API ampc_status ampc_check_new(const ampc_model *original, const ampc_model *mixed,
                                    const ampc_options *options, ampc_check **check,
                                    ampc_error *error);
AMPC_API void ampc_check_free(ampc_check *check);
AMPC_API int ampc_check_passed(const ampc_check *check);
AMPC_API ampc_status ampc_check_report(const ampc_check *check, char **text, ampc_error *error);
AMPC_API ampc_status ampc_check_save_page(const ampc_check *check, const char *path,
                                          ampc_error *error);
AMPC_API ampc_status ampc_model_save_page(const ampc_model *mixed, const char *path,
                                          const ampc_options *options, ampc_error *error);
AMPC_API ampc_status ampc_tensors_cast(const ampc_tensor *tensors, size_t count, ampc_dtype dtype,
                                       ampc_tensors **result, ampc_error *error);
AMPC_API ampc_status ampc_tensors_all_finite(const ampc_tensor *tensors, size_t count, int *finite,
                                             ampc_error *error);
typedef struct ampc_scaler ampc_scaler;
AMPC_API ampc_status ampc_scaler_new(const ampc_options *options, ampc_scaler **scaler,
                                     ampc_error *error);
AMPC_API void ampc_scaler_free(ampc_scaler *scaler);
AMPC_API ampc_status ampc_scaler_scale(const ampc_scaler *scaler, const ampc_tensor *tensors,
                                       size_t count, ampc_tensors **result, ampc_error *error);
AMPC_API ampc_status ampc_scaler_unscale(const ampc_scaler *scaler, const ampc_tensor *tensors,
                                         size_t count, ampc_tensors **result, ampc_error *error);
AMPC_API void ampc_scaler_adjust(ampc_scaler *scaler, int finite);
AMPC_API double ampc_scaler_value(const ampc_scaler *scaler);
AMPC_API int64_t ampc_scaler_good_steps(const ampc_scaler *scaler);
AMPC_API int ampc_scaler_overflowed(const ampc_scaler *scaler);
typedef struct {
    int64_t step, steps;
    double loss;
    double scale;
    double learning_rate;
    double gradient_norm;
    int skipped;
    const char *overflow;
    double validation_loss, validation_accuracy;
} ampc_step;
typedef int ampc_step_fn(void *user, const ampc_step *step);
AMPC_API void ampc_options_on_step(ampc_options *options, ampc_step_fn *callback, void *user);
typedef int ampc_reduce_fn(void *user, void *elements, size_t count, ampc_dtype dtype);
AMPC_API ampc_status ampc_options_on_reduce(ampc_options *options, int rank, int ranks,
                                            ampc_reduce_fn *callback, void *user,
                                            ampc_error *error);
typedef struct ampc_trainer ampc_trainer;
AMPC_API ampc_status ampc_trainer_new(const ampc_model *model, const ampc_options *options,
                                      ampc_trainer **trainer, ampc_error *error);
AMPC_API void ampc_trainer_free(ampc_trainer *trainer);
typedef struct ampc_dataset ampc_dataset;
AMPC_API ampc_status ampc_dataset_open(const char *path, ampc_trainer *trainer,
                                       ampc_dataset **dataset, ampc_error *error);
AMPC_API ampc_status ampc_dataset_new(const ampc_tensor *tensors, size_t count,
                                      ampc_trainer *trainer, ampc_dataset **dataset,
                                      ampc_error *error);
AMPC_API void ampc_dataset_free(ampc_dataset *dataset);
AMPC_API ampc_status ampc_trainer_fit(ampc_trainer *trainer, const ampc_dataset *data,
                                      const ampc_dataset *validation, ampc_error *error);
AMPC_API ampc_status ampc_trainer_epoch(ampc_trainer *trainer, const ampc_dataset *data,
                                        double *loss, ampc_error *error);
AMPC_API ampc_status ampc_trainer_step(ampc_trainer *trainer, const ampc_tensor *batch,
                                       size_t count, const ampc_step **step, ampc_error *error);
AMPC_API ampc_status ampc_trainer_gradients(ampc_trainer *trainer, const ampc_tensor *batch,
                                            size_t count, double *loss, ampc_tensors **gradients,
                                            ampc_tensors **outputs, ampc_error *error);
AMPC_API ampc_status ampc_trainer_update(ampc_trainer *trainer, const ampc_tensor *gradients,
                                         size_t count, const ampc_step **step, ampc_error *error);
AMPC_API ampc_status ampc_trainer_evaluate(ampc_trainer *trainer, const ampc_dataset *data,
                                           double *loss, double *accuracy, ampc_error *error);
AMPC_API const ampc_scaler *ampc_trainer_scaler(const ampc_trainer *trainer);
AMPC_API ampc_status ampc_trainer_set_learning_rate(ampc_trainer *trainer, double rate,
                                                    ampc_error *error);
AMPC_API ampc_status ampc_trainer_weights(const ampc_trainer *trainer, ampc_tensors **weights,
                                          ampc_error *error);
AMPC_API ampc_status ampc_trainer_model(const ampc_trainer *trainer, ampc_model **model,
                                        ampc_error *error);
AMPC_API ampc_status ampc_trainer_report(const ampc_trainer *trainer, char **text,
                                         ampc_error *error);
AMPC_API ampc_status ampc_trainer_save_page(const ampc_trainer *trainer, const char *path,
                                            ampc_error *error);
AMPC_API ampc_status ampc_trainer_save(const ampc_trainer *trainer, const char *path,
                                       ampc_error *error);
