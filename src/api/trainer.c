#include "api/api.h"
#include "report/page.h"
#include "train/dataset.h"

static const ampc_options *trainer_options(const ampc_trainer *trainer) {
    return trainer ? &trainer->options : NULL;
}

ampc_status ampc_trainer_new(const ampc_model *model, const ampc_options *options,
                             ampc_trainer **trainer, ampc_error *error) {
    ENTER(options);
    REQUIRE(model);
    REQUIRE(trainer);
    ampc_options chosen = *entry.options;
    chosen.threads = entry.team.wanted;
    adopt_environment_for_trainer(&chosen);
    *trainer = trainer_new(model, &chosen);
    return succeeded(&entry);
}

void ampc_trainer_free(ampc_trainer *trainer) {
    if (trainer)
        arena_free(trainer->arena);
}

const ampc_scaler *ampc_trainer_scaler(const ampc_trainer *trainer) {
    return trainer ? &trainer->scaler : NULL;
}

ampc_status ampc_trainer_set_learning_rate(ampc_trainer *trainer, double rate, ampc_error *error) {
    ENTER(NULL);
    REQUIRE(trainer);
    if (!(rate >= 0 && rate <= 1e30))
        fail_as(STATUS_USAGE, "the learning rate %g is not a number from 0 to 1e30", rate);
    put_real(trainer->settings_json, "lr", rate);
    trainer->schedule.peak = rate;
    return succeeded(&entry);
}

ampc_status ampc_trainer_fit(ampc_trainer *trainer, const ampc_dataset *data,
                             const ampc_dataset *validation, ampc_error *error) {
    ENTER(trainer_options(trainer));
    REQUIRE(trainer);
    REQUIRE(data);
    trainer_fit(trainer, data, validation);
    return succeeded(&entry);
}

ampc_status ampc_trainer_epoch(ampc_trainer *trainer, const ampc_dataset *data, double *loss,
                               ampc_error *error) {
    ENTER(trainer_options(trainer));
    REQUIRE(trainer);
    REQUIRE(data);
    double mean = trainer_epoch(trainer, data);
    if (loss)
        *loss = mean;
    return succeeded(&entry);
}

ampc_status ampc_trainer_evaluate(ampc_trainer *trainer, const ampc_dataset *data, double *loss,
                                  double *accuracy, ampc_error *error) {
    ENTER(trainer_options(trainer));
    REQUIRE(trainer);
    REQUIRE(data);
    dataset_require_fit(data, trainer);
    require_agreement(trainer, NULL, data);
    Scores scores = evaluate(trainer, data);
    if (loss)
        *loss = scores.loss;
    if (accuracy)
        *accuracy = scores.accuracy;
    return succeeded(&entry);
}

ampc_status ampc_trainer_step(ampc_trainer *trainer, const ampc_tensor *batch, size_t count,
                              const ampc_step **step, ampc_error *error) {
    ENTER(trainer_options(trainer));
    REQUIRE(trainer);
    REQUIRE_LIST(batch, count);
    require_own_loss(trainer);
    trainer_step(trainer, &batch_from_caller(scratch_arena(), trainer, batch, count)->rows);
    if (step)
        *step = &trainer->last_step;
    return succeeded(&entry);
}

ampc_status ampc_trainer_gradients(ampc_trainer *trainer, const ampc_tensor *batch, size_t count,
                                   double *loss, ampc_tensors **gradients, ampc_tensors **outputs,
                                   ampc_error *error) {
    ENTER(trainer_options(trainer));
    REQUIRE(trainer);
    REQUIRE_LIST(batch, count);
    require_own_loss(trainer);
    trainer_gradients(trainer, &batch_from_caller(scratch_arena(), trainer, batch, count)->rows,
                      loss, gradients, outputs);
    return succeeded(&entry);
}

ampc_status ampc_trainer_forward(ampc_trainer *trainer, const ampc_tensor *batch, size_t count,
                                 int training, ampc_tensors **outputs, ampc_error *error) {
    ENTER(trainer_options(trainer));
    REQUIRE(trainer);
    REQUIRE_LIST(batch, count);
    REQUIRE(outputs);
    require_custom_loss(trainer);
    *outputs = trainer_forward(
        trainer, &batch_from_caller(scratch_arena(), trainer, batch, count)->rows, training != 0);
    return succeeded(&entry);
}

ampc_status ampc_trainer_backward(ampc_trainer *trainer, const ampc_tensor *output_gradients,
                                  size_t count, double loss, ampc_tensors **gradients,
                                  ampc_error *error) {
    ENTER(trainer_options(trainer));
    REQUIRE(trainer);
    REQUIRE_LIST(output_gradients, count);
    REQUIRE(gradients);
    require_custom_loss(trainer);
    *gradients = trainer_backward(
        trainer, named_from_caller(scratch_arena(), output_gradients, count), loss);
    return succeeded(&entry);
}

ampc_status ampc_trainer_set_weights(ampc_trainer *trainer, const ampc_tensor *weights,
                                     size_t count, ampc_error *error) {
    ENTER(trainer_options(trainer));
    REQUIRE(trainer);
    REQUIRE_LIST(weights, count);
    trainer_set_weights(trainer, named_from_caller(scratch_arena(), weights, count));
    return succeeded(&entry);
}

ampc_status ampc_trainer_update(ampc_trainer *trainer, const ampc_tensor *gradients, size_t count,
                                const ampc_step **step, ampc_error *error) {
    ENTER(trainer_options(trainer));
    REQUIRE(trainer);
    REQUIRE_LIST(gradients, count);
    trainer_update(trainer, named_from_caller(scratch_arena(), gradients, count));
    if (step)
        *step = &trainer->last_step;
    return succeeded(&entry);
}

ampc_status ampc_trainer_save(const ampc_trainer *trainer, const char *path, ampc_error *error) {
    ENTER(trainer_options(trainer));
    REQUIRE(trainer);
    REQUIRE(path);
    checkpoint_write((ampc_trainer *)trainer, path); // which may fill in the model's fingerprint
    return succeeded(&entry);
}

ampc_status ampc_trainer_save_adapters(const ampc_trainer *trainer, const char *path,
                                       ampc_error *error) {
    ENTER(trainer_options(trainer));
    REQUIRE(trainer);
    REQUIRE(path);
    trainer_save_adapters((ampc_trainer *)trainer, path); // which claims the files
    return succeeded(&entry);
}

ampc_status ampc_trainer_weights(const ampc_trainer *trainer, ampc_tensors **weights,
                                 ampc_error *error) {
    ENTER(trainer_options(trainer));
    REQUIRE(trainer);
    REQUIRE(weights);
    *weights = trainer_weights(trainer);
    return succeeded(&entry);
}

ampc_status ampc_trainer_model(const ampc_trainer *trainer, ampc_model **model, ampc_error *error) {
    ENTER(trainer_options(trainer));
    REQUIRE(trainer);
    REQUIRE(model);
    *model = trainer_model(trainer);
    return succeeded(&entry);
}

ampc_status ampc_trainer_report(const ampc_trainer *trainer, char **text, ampc_error *error) {
    ENTER(NULL);
    REQUIRE(trainer);
    REQUIRE(text);
    *text = text_for_caller(trainer_report(scratch_arena(), trainer));
    return succeeded(&entry);
}

ampc_status ampc_trainer_save_page(const ampc_trainer *trainer, const char *path,
                                   ampc_error *error) {
    ENTER(NULL);
    REQUIRE(trainer);
    REQUIRE(path);
    save_training_page(trainer, path);
    return succeeded(&entry);
}

ampc_status ampc_dataset_open(const char *path, ampc_trainer *trainer, ampc_dataset **dataset,
                              ampc_error *error) {
    ENTER(trainer_options(trainer));
    REQUIRE(path);
    REQUIRE(trainer);
    REQUIRE(dataset);
    *dataset = dataset_open(path, trainer);
    return succeeded(&entry);
}

ampc_status ampc_dataset_new(const ampc_tensor *tensors, size_t count, ampc_trainer *trainer,
                             ampc_dataset **dataset, ampc_error *error) {
    ENTER(trainer_options(trainer));
    REQUIRE(trainer);
    REQUIRE(dataset);
    REQUIRE_LIST(tensors, count);
    *dataset = dataset_from_caller(trainer, tensors, count);
    return succeeded(&entry);
}

void ampc_dataset_free(ampc_dataset *dataset) {
    if (dataset)
        arena_free(dataset->arena);
}
