/* Training models: a whole run in one call, or the pieces for a loop of the caller's own.
 *
 * The options are the flags of `ampc train`, without their dashes, but for those that name its data
 * and its output. The dtype and the arithmetic of AMPC_POLICY fill in what they leave open. */
#ifndef AMPC_TRAIN_H
#define AMPC_TRAIN_H

#include <ampc/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Copies tensors with their floats as `dtype`, which is AMPC_FP16, AMPC_BF16 or AMPC_FP32. Integers
 * and bools stay as they are. Free them with ampc_tensors_free. Thread-safe. */
AMPC_API ampc_status ampc_tensors_cast(const ampc_tensor *tensors, size_t count, ampc_dtype dtype,
                                       ampc_tensors **result, ampc_error *error);
/* Whether no element is infinite or NaN. Thread-safe. */
AMPC_API ampc_status ampc_tensors_all_finite(const ampc_tensor *tensors, size_t count, int *finite,
                                             ampc_error *error);

/* A loss scale. */
typedef struct ampc_scaler ampc_scaler;

/* Without the option "loss-scale" it is dynamic if the options compute in fp16, else 1. Free it
 * with ampc_scaler_free. Thread-safe. */
AMPC_API ampc_status ampc_scaler_new(const ampc_options *options, ampc_scaler **scaler,
                                     ampc_error *error);
AMPC_API void ampc_scaler_free(ampc_scaler *scaler);

/* Copies tensors with their floats multiplied by the scale, each in its own type. Free them with
 * ampc_tensors_free. Thread-safe. */
AMPC_API ampc_status ampc_scaler_scale(const ampc_scaler *scaler, const ampc_tensor *tensors,
                                       size_t count, ampc_tensors **result, ampc_error *error);
/* Copies tensors with their floats divided by the scale, and half ones as fp32. Call it before
 * ampc_scaler_adjust, which may change the scale. Free them with ampc_tensors_free. Thread-safe. */
AMPC_API ampc_status ampc_scaler_unscale(const ampc_scaler *scaler, const ampc_tensor *tensors,
                                         size_t count, ampc_tensors **result, ampc_error *error);
/* Ends a step, whose gradients were all finite or not. Exclusive. */
AMPC_API void ampc_scaler_adjust(ampc_scaler *scaler, int finite);

/* The scale; 1 for null. Thread-safe. */
AMPC_API double ampc_scaler_value(const ampc_scaler *scaler);
/* Finite steps since the last overflow or full period. Thread-safe. */
AMPC_API int64_t ampc_scaler_good_steps(const ampc_scaler *scaler);
/* Whether the last step overflowed. Thread-safe. */
AMPC_API int ampc_scaler_overflowed(const ampc_scaler *scaler);

/* What became of a step. The library owns it, and later versions may add fields at the end. */
typedef struct {
    int64_t step, steps; /* this one, counted from 1, and all that are planned, or 0 if unknown */
    double loss;         /* unscaled, and before the update */
    double scale;        /* the one that the step used */
    double learning_rate;
    double gradient_norm; /* unscaled, and before clipping */
    int skipped;
    const char *overflow; /* where a skipped step first overflowed; null if that is not known */
    double validation_loss, validation_accuracy; /* NaN unless they were measured after this step */
} ampc_step;

/* Called after every step of ampc_trainer_epoch and ampc_trainer_fit. A result other than 0 ends
 * that call early, and successfully. */
typedef int ampc_step_fn(void *user, const ampc_step *step);
/* Exclusive. */
AMPC_API void ampc_options_on_step(ampc_options *options, ampc_step_fn *callback, void *user);

/* Replaces each of `count` elements, in AMPC_FP64, AMPC_FP32, AMPC_FP16 or AMPC_BF16, by its sum
 * over all ranks, with the same bits on each. Returns 0 on success. */
typedef int ampc_reduce_fn(void *user, void *elements, size_t count, ampc_dtype dtype);
/* Makes a trainer one of `ranks` that train together. All must then make the same calls to
 * ampc_trainer_update, _step, _epoch, _fit and _evaluate, and if one of them fails, the caller must
 * end the others. Rank 0 alone writes the log and the checkpoints. Exclusive. */
AMPC_API ampc_status ampc_options_on_reduce(ampc_options *options, int rank, int ranks,
                                            ampc_reduce_fn *callback, void *user,
                                            ampc_error *error);

/* A model in training: its fp32 weights, the optimizer, the scaler and the place in the data. One
 * thread at a time may use it. A call that fails leaves it as it was after its last whole step. */
typedef struct ampc_trainer ampc_trainer;

/* Keeps a copy of the options. With "resume", it continues from that checkpoint. The callbacks'
 * `user` must outlive it. The options timeout and max-memory bind this call and each later one, of
 * which a whole ampc_trainer_fit is one. ampc_options_cancel ends this call alone; the poll and
 * step callbacks can end later ones. Free it with ampc_trainer_free. Thread-safe. */
AMPC_API ampc_status ampc_trainer_new(const ampc_model *model, const ampc_options *options,
                                      ampc_trainer **trainer, ampc_error *error);
AMPC_API void ampc_trainer_free(ampc_trainer *trainer);

/* Rows of inputs and labels, checked against a trainer's model. It never changes, and serves any
 * trainer whose model has the same inputs and labels. */
typedef struct ampc_dataset ampc_dataset;

/* Opens what ampc_samples_open does; the rows of several samples are joined. Free it with
 * ampc_dataset_free. It needs the trainer to itself. */
AMPC_API ampc_status ampc_dataset_open(const char *path, ampc_trainer *trainer,
                                       ampc_dataset **dataset, ampc_error *error);
/* Borrows the tensors' elements, which must not change until the dataset is freed. Rows of
 * different lengths come as sequences, here and in a batch. Otherwise as ampc_dataset_open. */
AMPC_API ampc_status ampc_dataset_new(const ampc_tensor *tensors, size_t count,
                                      ampc_trainer *trainer, ampc_dataset **dataset,
                                      ampc_error *error);
AMPC_API void ampc_dataset_free(ampc_dataset *dataset);

/* Does all that `ampc train` does but write the model: takes steps until "steps" or "epochs" are
 * done, writes the log and the checkpoints, and evaluates on `validation`, which may be null, after
 * each epoch and at the end. Exclusive. */
AMPC_API ampc_status ampc_trainer_fit(ampc_trainer *trainer, const ampc_dataset *data,
                                      const ampc_dataset *validation, ampc_error *error);
/* Takes steps to the end of the current epoch. `loss`, which may be null, receives their mean.
 * Exclusive. */
AMPC_API ampc_status ampc_trainer_epoch(ampc_trainer *trainer, const ampc_dataset *data,
                                        double *loss, ampc_error *error);
/* Takes one step on a batch: the model's inputs and the labels, by name. Of several ranks, each
 * gives its own rows. `step` may be null; what it receives is valid until the next step.
 * Exclusive. */
AMPC_API ampc_status ampc_trainer_step(ampc_trainer *trainer, const ampc_tensor *batch,
                                       size_t count, const ampc_step **step, ampc_error *error);

/* The first half of a step, which changes no weight: a batch's loss, the unscaled fp32 gradient of
 * each trained weight under its name, and the model's own outputs. Any result may be null. Free the
 * tensors with ampc_tensors_free. Exclusive. */
AMPC_API ampc_status ampc_trainer_gradients(ampc_trainer *trainer, const ampc_tensor *batch,
                                            size_t count, double *loss, ampc_tensors **gradients,
                                            ampc_tensors **outputs, ampc_error *error);
/* With the loss "custom", these two are the first half, and the caller computes the loss between
 * them. The batch has no labels. Free the results with ampc_tensors_free. Exclusive.
 *
 * The first gives the model's outputs. Unless `training` is 0, it has dropout on and normalises by
 * the batch, and keeps a copy of the batch in place of any earlier one. */
AMPC_API ampc_status ampc_trainer_forward(ampc_trainer *trainer, const ampc_tensor *batch,
                                          size_t count, int training, ampc_tensors **outputs,
                                          ampc_error *error);
/* The second takes the loss's unscaled gradient for one or more of those outputs, under their
 * names, and gives the unscaled gradient of each trained weight. It runs the batch again, with the
 * same random numbers and the loss scale. `loss` is recorded, and the step is skipped unless it is
 * finite. Exclusive. */
AMPC_API ampc_status ampc_trainer_backward(ampc_trainer *trainer,
                                           const ampc_tensor *output_gradients, size_t count,
                                           double loss, ampc_tensors **gradients,
                                           ampc_error *error);
/* The second half. If the gradients are all finite, it clips and applies them, and keeps the
 * running statistics of the batches since the last update. Either way it adjusts the scaler.
 * Exclusive. */
AMPC_API ampc_status ampc_trainer_update(ampc_trainer *trainer, const ampc_tensor *gradients,
                                         size_t count, const ampc_step **step, ampc_error *error);

/* The mean loss with dropout off and the running statistics in use, and the share of labels that
 * are predicted, which is NaN unless the loss is cross-entropy, next-token or bce. A model's own
 * loss that is a sum is summed over all the rows. Either result may be null. Exclusive. */
AMPC_API ampc_status ampc_trainer_evaluate(ampc_trainer *trainer, const ampc_dataset *data,
                                           double *loss, double *accuracy, ampc_error *error);

/* It is valid as long as the trainer. Using it counts as using the trainer. Exclusive. */
AMPC_API const ampc_scaler *ampc_trainer_scaler(const ampc_trainer *trainer);
/* Replaces "lr", for a schedule of the caller's own. Exclusive. */
AMPC_API ampc_status ampc_trainer_set_learning_rate(ampc_trainer *trainer, double rate,
                                                    ampc_error *error);
/* A copy of the trained weights, and then the running statistics. Free them with ampc_tensors_free.
 * Exclusive. */
AMPC_API ampc_status ampc_trainer_weights(const ampc_trainer *trainer, ampc_tensors **weights,
                                          ampc_error *error);
/* Replaces some or all of those, by name. The optimizer's state stays. Exclusive. */
AMPC_API ampc_status ampc_trainer_set_weights(ampc_trainer *trainer, const ampc_tensor *weights,
                                              size_t count, ampc_error *error);
/* The original model with a copy of those in place of its own or, under "keep-best", of those that
 * ampc_trainer_fit found best. Free it with ampc_model_free. Exclusive. */
AMPC_API ampc_status ampc_trainer_model(const ampc_trainer *trainer, ampc_model **model,
                                        ampc_error *error);
/* JSON: what is trained, the settings, and the results so far. The caller frees the text with
 * ampc_text_free. Exclusive. */
AMPC_API ampc_status ampc_trainer_report(const ampc_trainer *trainer, char **text,
                                         ampc_error *error);
/* Writes one self-contained HTML page, whole or not at all, with the loss and the scale of every
 * step, those before a resume too. Exclusive. */
AMPC_API ampc_status ampc_trainer_save_page(const ampc_trainer *trainer, const char *path,
                                            ampc_error *error);
/* Writes the adapters of the option "lora" under PEFT's names, with a new head: to one file if the
 * path ends in .safetensors, and else to a folder that PEFT loads. Exclusive. */
AMPC_API ampc_status ampc_trainer_save_adapters(const ampc_trainer *trainer, const char *path,
                                                ampc_error *error);
/* Writes a checkpoint, whole or not at all. Exclusive. */
AMPC_API ampc_status ampc_trainer_save(const ampc_trainer *trainer, const char *path,
                                       ampc_error *error);

#ifdef __cplusplus
}
#endif

#endif
