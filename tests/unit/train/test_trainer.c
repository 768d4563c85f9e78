// The trainer's public functions, in a loop of the caller's own.
#include <math.h>

#include "api/api.h"
#include "passes/passes.h"
#include "support.h"

// y = x w, whose mse on BATCH has the gradient (2/2) x'(y - target) = {-1, -4}.
static const char LINE[] = "opset 26 graph (x: fp32[N, 2]) { w: fp32[2, 1] = {1, 1}"
                           "  y = MatMul(x, w) @product  z = Neg(y)"
                           "  return y: fp32[N, 1], z: fp32[N, 1] }";
static const ampc_tensor BATCH[] = {
    {"x", AMPC_FP32, 2, (const int64_t[]){2, 2}, (const float[]){1, 0, 0, 2}},
    {"target", AMPC_FP32, 2, (const int64_t[]){2, 1}, (const float[]){2, 4}}};

static ampc_error error;
#define OK(call) cr_assert_eq(call, AMPC_OK, "%s", error.message)

static ampc_options *options_with(const char *const *settings) {
    ampc_options *options = NULL;
    OK(ampc_options_new(&options, &error));
    for (; *settings; settings += 2)
        OK(ampc_options_set(options, settings[0], settings[1], &error));
    return options;
}
#define SGD_WITH(...)                                                                              \
    options_with((const char *const[]){"loss", "mse", "optimizer", "sgd", "lr", "0.125",           \
                                       "initial-scale", "256", __VA_ARGS__, NULL})

// The model and the options are freed at once, since the trainer needs neither.
static ampc_trainer *trainer_for(ampc_options *options) {
    ampc_model *model = model_handle_new("test.onnx");
    Model *ir = parse(model->arena, LINE);
    pass_infer(ir);
    model->ir = ir;
    ampc_trainer *trainer = NULL;
    OK(ampc_trainer_new(model_for_caller(model), options, &trainer, &error));
    ampc_model_free(model);
    ampc_options_free(options);
    return trainer;
}

static void assert_pair(const ampc_tensor *tensor, const char *name, float first, float second) {
    const float *elements = tensor->data;
    cr_assert(same(tensor->name, name) && tensor->dtype == AMPC_FP32);
    cr_assert(elements[0] == first && elements[1] == second, "%g, %g", elements[0], elements[1]);
}

static void assert_weights(const ampc_trainer *trainer, float first, float second) {
    ampc_tensors *weights = NULL;
    OK(ampc_trainer_weights(trainer, &weights, &error));
    assert_pair(ampc_tensors_items(weights), "w", first, second);
    ampc_tensors_free(weights);
}

TEST(trainer, gives_unscaled_gradients_and_every_output) {
    ampc_trainer *trainer = trainer_for(SGD_WITH("dtype", "fp16"));
    ampc_tensors *gradients = NULL, *outputs = NULL;
    double loss = 0;
    OK(ampc_trainer_gradients(trainer, BATCH, 2, &loss, &gradients, &outputs, &error));
    assert_weights(trainer, 1, 1);
    const ampc_step *step = NULL;
    OK(ampc_trainer_update(trainer, ampc_tensors_items(gradients), 1, &step, &error));
    cr_assert(loss == 2.5 && step->loss == 2.5 && step->scale == 256 && !step->skipped);
    cr_assert_float_eq(step->gradient_norm, sqrt(17), 1e-6);
    assert_weights(trainer, 1.125f, 1.5f);
    ampc_trainer_free(trainer);
    assert_pair(ampc_tensors_items(gradients), "w", -1, -4);
    assert_pair(&ampc_tensors_items(outputs)[1], "z", -1, -2);
    ampc_tensors_free(gradients);
    ampc_tensors_free(outputs);
}

TEST(trainer, updates_only_by_finite_gradients_of_the_right_shape) {
    ampc_trainer *trainer = trainer_for(SGD_WITH("momentum", "0.5"));
    ampc_tensor gradient = {"w", AMPC_FP32, 2, (int64_t[]){2, 1}, (float[]){1, NAN}};
    const ampc_step *step = NULL;
    OK(ampc_trainer_update(trainer, &gradient, 1, &step, &error));
    const ampc_scaler *scaler = ampc_trainer_scaler(trainer);
    cr_assert(step->skipped && ampc_scaler_overflowed(scaler) && ampc_scaler_value(scaler) == 128);
    assert_weights(trainer, 1, 1);
    gradient.data = (float[]){1, 2};
    OK(ampc_trainer_set_learning_rate(trainer, 0.25, &error));
    OK(ampc_trainer_update(trainer, &gradient, 1, &step, &error));
    assert_weights(trainer, 0.75f, 0.5f);
    gradient.rank = 1;
    cr_assert_eq(ampc_trainer_update(trainer, &gradient, 1, &step, &error), AMPC_INVALID);
    cr_assert_str_eq(error.message, "'w' is fp32 [2], not fp32 [2, 1]");
    ampc_trainer_free(trainer);
}

TEST(trainer, names_an_overflow_between_the_halves_of_a_step) {
    ampc_trainer *trainer = trainer_for(SGD_WITH("initial-scale", "65536"));
    ampc_tensors *gradients = NULL;
    const ampc_step *step = NULL;
    OK(ampc_trainer_gradients(trainer, BATCH, 2, NULL, &gradients, NULL, &error));
    OK(ampc_trainer_update(trainer, ampc_tensors_items(gradients), 1, &step, &error));
    cr_assert(step->skipped && strstr(step->overflow, "overflowed in the gradient of node"));
    ampc_tensors_free(gradients);
    ampc_trainer_free(trainer);
}

TEST(trainer, survives_a_bad_batch_and_its_model_outlives_it) {
    ampc_trainer *trainer = trainer_for(SGD_WITH("accumulate", "2"));
    cr_assert_eq(ampc_trainer_step(trainer, BATCH, 1, NULL, &error), AMPC_INVALID);
    cr_assert(strstr(error.message, "the labels are missing"));
    OK(ampc_trainer_step(trainer, BATCH, 2, NULL, &error));
    ampc_model *model = NULL;
    OK(ampc_trainer_model(trainer, &model, &error));
    ampc_trainer_free(trainer);
    ampc_session *session = NULL;
    ampc_tensors *outputs = NULL;
    OK(ampc_session_new(model, NULL, &session, &error));
    OK(ampc_session_run(session, BATCH, 1, &outputs, &error));
    assert_pair(ampc_tensors_items(outputs), "y", 1.125f, 3);
    ampc_tensors_free(outputs);
    ampc_session_free(session);
    ampc_model_free(model);
}

static int stop_after_the_third(void *count, const ampc_step *step) {
    cr_assert_eq(step->step, ++*(int64_t *)count);
    return step->step == 3;
}

TEST(trainer, runs_epochs_until_it_is_told_to_stop) {
    ampc_options *options = SGD_WITH("batch-size", "1", "epochs", "40");
    int64_t steps = 0;
    ampc_options_on_step(options, stop_after_the_third, &steps);
    ampc_trainer *trainer = trainer_for(options);
    ampc_dataset *data = NULL;
    OK(ampc_dataset_new(BATCH, 2, trainer, &data, &error));
    double loss = 0, accuracy = 0;
    OK(ampc_trainer_epoch(trainer, data, &loss, &error));
    cr_assert(steps == 2 && loss == 2.5);
    OK(ampc_trainer_fit(trainer, data, NULL, &error));
    cr_assert_eq(steps, 3);
    OK(ampc_trainer_fit(trainer, data, NULL, &error));
    OK(ampc_trainer_evaluate(trainer, data, &loss, &accuracy, &error));
    cr_assert(steps == 80 && loss < 1e-5 && isnan(accuracy));
    ampc_dataset_free(data);
    ampc_trainer_free(trainer);
}

TEST(trainer, needs_to_know_where_a_cosine_ends) {
    ampc_trainer *trainer = trainer_for(SGD_WITH("schedule", "cosine", "steps", "1"));
    OK(ampc_trainer_step(trainer, BATCH, 2, NULL, &error));
    cr_assert_eq(ampc_trainer_step(trainer, BATCH, 2, NULL, &error), AMPC_USAGE);
    ampc_trainer_free(trainer);
}

// Two ranks as threads, on a transport of the caller's own.
typedef struct {
    pthread_barrier_t barrier;
    void *elements[2];
} Pair;

typedef struct {
    Pair *pair;
    int rank;
    ampc_trainer *trainer;
    ampc_status status;
} Member;

static int sum_in_pair(void *user, void *elements, size_t count, ampc_dtype dtype) {
    const Member *member = user;
    void **both = member->pair->elements;
    both[member->rank] = elements;
    pthread_barrier_wait(&member->pair->barrier);
    for (size_t i = 0; member->rank == 0 && i < count; i++)
        if (dtype == AMPC_FP32)
            ((float *)both[1])[i] = ((float *)both[0])[i] += ((float *)both[1])[i];
        else
            ((double *)both[1])[i] = ((double *)both[0])[i] += ((double *)both[1])[i];
    pthread_barrier_wait(&member->pair->barrier);
    return 0;
}

static void *step_on_own_row(void *user) {
    Member *member = user;
    size_t row = (size_t)member->rank;
    const ampc_tensor batch[] = {
        {"x", AMPC_FP32, 2, (int64_t[]){1, 2}, (const float *)BATCH[0].data + 2 * row},
        {"target", AMPC_FP32, 2, (int64_t[]){1, 1}, (const float *)BATCH[1].data + row}};
    member->status = ampc_trainer_step(member->trainer, batch, 2, NULL, NULL);
    return NULL;
}

TEST(trainer, ranks_with_a_row_each_take_the_step_of_both_rows) {
    Pair pair;
    Member members[2];
    pthread_t threads[2];
    pthread_barrier_init(&pair.barrier, NULL, 2);
    for (int i = 0; i < 2; i++) {
        ampc_options *options = SGD_WITH("threads", "1");
        OK(ampc_options_on_reduce(options, i, 2, sum_in_pair, &members[i], &error));
        members[i] = (Member){&pair, i, trainer_for(options)};
        cr_assert_eq(pthread_create(&threads[i], NULL, step_on_own_row, &members[i]), 0);
    }
    for (int i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
        cr_assert_eq(members[i].status, AMPC_OK);
        assert_weights(members[i].trainer, 1.125f, 1.5f);
        ampc_trainer_free(members[i].trainer);
    }
    pthread_barrier_destroy(&pair.barrier);
}

static int refuse_to_sum(void *user, void *elements, size_t count, ampc_dtype dtype) {
    (void)user, (void)elements, (void)count, (void)dtype;
    return 7;
}

TEST(trainer, a_transport_that_fails_changes_no_weight) {
    ampc_options *options = SGD_WITH("threads", "1");
    cr_assert_eq(ampc_options_on_reduce(options, 2, 2, refuse_to_sum, NULL, &error), AMPC_USAGE);
    OK(ampc_options_on_reduce(options, 1, 2, refuse_to_sum, NULL, &error));
    ampc_trainer *trainer = trainer_for(options);
    cr_assert_eq(ampc_trainer_step(trainer, BATCH, 2, NULL, &error), AMPC_IO);
    assert_weights(trainer, 1, 1);
    ampc_trainer_free(trainer);
}
