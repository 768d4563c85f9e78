// client MODEL DATA SAMPLE: a program that knows release 0.1.0 alone, and calls all its functions.
// It checks what it can, and leaves each JSON report in the current folder.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "0.1.0/ampc.h"

enum { ROWS = 2, PIXELS = 16, CLASSES = 3 };

static ampc_error error;

static void expect(int holds, const char *claim, int line) {
    if (holds)
        return;
    fprintf(stderr, "line %d: %s (last error: %s)\n", line, claim, error.message);
    exit(1);
}
#define EXPECT(claim) expect(claim, #claim, __LINE__)
#define CALL(function, ...) EXPECT(function(__VA_ARGS__, &error) == AMPC_OK)

// Every key, and every word that one takes.
static char settings[] =
    "dtype=fp16 dtype=bf16 policy=f32 policy=p=f16,c=f16,o=f32 policy=params=bf16,compute=bf16 "
    "allow=Relu follow=Add deny=node:a* half-inputs=* half-outputs=* plan=a opset=17 "
    "external-data=a strict=true guard=false threads=2 timeout=0.5 max-memory=64M calibrate=a "
    "input=a tolerance=1e-3 shape=batch=4,image=1x3x8x8 block-op=Max block-node=a half-io=true "
    "keep-io=a refuse-half=true loss=mse loss=cross-entropy loss=bce loss=model target=a freeze=a "
    "train=a optimizer=sgd optimizer=adam optimizer=adamw lr=0.1 momentum=0.9 weight-decay=0 "
    "beta1=0.8 beta2=0.9 epsilon=1e-6 clip-norm=1 accumulate=2 warmup=3 schedule=constant "
    "schedule=cosine steps=4 epochs=5 batch-size=6 no-shuffle=true seed=7 loss-scale=dynamic "
    "loss-scale=none loss-scale=8 initial-scale=4 scale-factor=4 scale-period=9 min-scale=1 "
    "max-scale=64 log=a checkpoint=a checkpoint-every=2 resume=a reduce-dtype=fp32 "
    "reduce-dtype=fp16 reduce-dtype=bf16";

static float pixels[ROWS * PIXELS] = {1, -2, 0.5f, [PIXELS + 5] = 2};
static const int64_t LABELS[ROWS] = {2, 0}, DIMS[] = {ROWS, 1, 4, 4};
static const ampc_tensor BATCH[] = {{"x", AMPC_FP32, 4, DIMS, pixels, AMPC_DENSE},
                                    {"target", AMPC_INT64, 1, DIMS, LABELS, AMPC_DENSE}};

// From words such as "dtype=fp16 threads=2".
static ampc_options *options_of(const char *words) {
    ampc_options *options = NULL;
    CALL(ampc_options_new, &options);
    char key[32], value[64];
    for (int used = 0; *words; words += used) {
        EXPECT(sscanf(words, " %31[^=]=%63s%n", key, value, &used) == 2);
        CALL(ampc_options_set, options, key, value);
    }
    return options;
}

static void leave(const char *path, char *text) {
    FILE *file = fopen(path, "w");
    EXPECT(file && fputs(text, file) >= 0 && fclose(file) == 0);
    ampc_text_free(text);
}

static float first_float(ampc_tensors *tensors) {
    const ampc_tensor *first = ampc_tensors_items(tensors);
    EXPECT(ampc_tensors_count(tensors) > 0 && first->dtype == AMPC_FP32);
    float number = *(const float *)first->data;
    ampc_tensors_free(tensors);
    return number;
}

// The callbacks count their calls.
static void count(void *calls) {
    ++*(int *)calls;
}

static void count_note(void *calls, const char *note) {
    *(int *)calls += *note != 0;
}

static void count_progress(void *calls, const char *stage, uint64_t done, uint64_t total) {
    *(int *)calls += *stage && done <= total;
}

static int count_step(void *calls, const ampc_step *step) {
    count(calls);
    EXPECT(step->step == *(int *)calls && step->scale == 8 && !step->skipped && !step->overflow);
    EXPECT(step->loss > 0 && step->gradient_norm > 0 && step->learning_rate == 0.125);
    return 0;
}

static ampc_model *convert(const ampc_model *model) {
    const ampc_port *x = ampc_model_input(model, 0);
    EXPECT(!strcmp(x->name, "x") && x->rank == 4 && x->dims[0] < 0 && !strcmp(x->symbols[0], "N"));
    EXPECT(!strcmp(ampc_dtype_name(x->dtype), "fp32") && ampc_dtype_size(AMPC_BF16) == 2);
    EXPECT(!x->is_sequence && !x->may_omit && !ampc_model_output(model, 1));

    int stages = 0, releases = 0;
    ampc_options *options = options_of("dtype=fp16");
    ampc_options_on_progress(options, count_progress, &stages);
    ampc_model *mixed = NULL, *borrowed = NULL;
    CALL(ampc_model_convert, model, options, &mixed);
    uint64_t written = 0;
    size_t size = 0;
    void *bytes = NULL;
    CALL(ampc_model_save, mixed, "mixed.onnx", options, &written);
    CALL(ampc_model_save_bytes, mixed, NULL, &bytes, &size);
    CALL(ampc_model_load_bytes, bytes, size, count, &releases, &borrowed);
    ampc_model_free(borrowed);
    ampc_bytes_free(bytes);
    EXPECT(size == written && stages > 0 && releases == 1);
    ampc_options_free(options);

    const char *paths[] = {"contents.json", "ir.txt", "summary.json", "plan.json"};
    for (int report = AMPC_REPORT_CONTENTS; report <= AMPC_REPORT_PLAN; report++) {
        char *text = NULL;
        CALL(ampc_model_report, mixed, (ampc_report)report, &text);
        leave(paths[report], text);
    }
    CALL(ampc_model_save_plan, mixed, "saved.plan");
    CALL(ampc_model_save_page, mixed, "mixed.html", NULL);
    return mixed;
}

static void check(const ampc_model *model, const ampc_model *mixed) {
    ampc_options *options = options_of("tolerance=1e-7");
    ampc_check *check = NULL;
    char *text = NULL;
    CALL(ampc_options_add_sample, options, BATCH, 1);
    CALL(ampc_check_new, model, mixed, options, &check);
    EXPECT(!ampc_check_passed(check));
    CALL(ampc_check_report, check, &text);
    leave("check.json", text);
    CALL(ampc_check_save_page, check, "check.html");
    ampc_check_free(check);
    ampc_options_free(options);
}

// Returns the first score.
static float run(const ampc_model *model, const char *sample) {
    int notes = 0;
    ampc_options *options = options_of("");
    ampc_options_on_note(options, count_note, &notes);
    ampc_options_on_poll(options, NULL, NULL);
    ampc_session *session = NULL;
    CALL(ampc_session_new, model, options, &session);
    EXPECT(ampc_session_input(session, 0) && ampc_session_output(session, 0)->dims[1] == CLASSES);

    ampc_tensors *inputs = NULL, *outputs = NULL;
    ampc_samples *samples = NULL;
    CALL(ampc_session_make_inputs, session, &inputs);
    EXPECT(isfinite(first_float(inputs)) && notes > 0);
    CALL(ampc_samples_open, sample, session, &samples);
    CALL(ampc_samples_read, samples, 0, session, &inputs);
    EXPECT(first_float(inputs) != 0 && ampc_samples_count(samples) == 1);
    EXPECT(!ampc_samples_member(samples, 0));
    ampc_samples_free(samples);

    float scores[ROWS * CLASSES];
    const ampc_buffer buffer = {"y", scores, sizeof scores};
    char *text = NULL;
    CALL(ampc_session_start_profile, session);
    CALL(ampc_session_run, session, BATCH, 1, &outputs);
    CALL(ampc_session_run_with, session, BATCH, 1, &buffer, 1, NULL, NULL);
    CALL(ampc_session_save_outputs, session, outputs, "outputs.npz");
    EXPECT(first_float(outputs) == scores[0]);
    CALL(ampc_session_profile, session, &text);
    leave("profile.json", text);

    EXPECT(ampc_session_run(session, NULL, 0, &outputs, NULL) == AMPC_INVALID);
    ampc_options_cancel(options);
    EXPECT(ampc_session_run_with(session, BATCH, 1, &buffer, 1, options, NULL, NULL) ==
           AMPC_CANCELLED);
    ampc_session_free(session);
    ampc_options_free(options);
    return scores[0];
}

static void scale(void) {
    ampc_options *options = options_of("loss-scale=dynamic initial-scale=8");
    ampc_scaler *scaler = NULL;
    ampc_tensors *result = NULL;
    CALL(ampc_scaler_new, options, &scaler);
    CALL(ampc_scaler_scale, scaler, BATCH, 1, &result);
    EXPECT(first_float(result) == pixels[0] * 8);
    CALL(ampc_scaler_unscale, scaler, BATCH, 1, &result);
    EXPECT(first_float(result) == pixels[0] / 8);
    int finite = 0;
    CALL(ampc_tensors_cast, BATCH, 2, AMPC_BF16, &result);
    CALL(ampc_tensors_all_finite, ampc_tensors_items(result), 2, &finite);
    EXPECT(finite && ampc_tensors_items(result)->dtype == AMPC_BF16);
    ampc_tensors_free(result);
    ampc_scaler_adjust(scaler, 1);
    EXPECT(ampc_scaler_good_steps(scaler) == 1);
    ampc_scaler_adjust(scaler, 0);
    EXPECT(ampc_scaler_overflowed(scaler) && ampc_scaler_value(scaler) == 4);
    ampc_scaler_free(scaler);
    ampc_options_free(options);
}

static void train_by_hand(ampc_trainer *trainer) {
    ampc_tensors *gradients = NULL, *outputs = NULL;
    const ampc_step *step = NULL;
    double loss = 0;
    CALL(ampc_trainer_set_learning_rate, trainer, 0.001);
    CALL(ampc_trainer_gradients, trainer, BATCH, 2, &loss, &gradients, &outputs);
    CALL(ampc_trainer_update, trainer, ampc_tensors_items(gradients), ampc_tensors_count(gradients),
         NULL);
    CALL(ampc_trainer_step, trainer, BATCH, 2, &step);
    EXPECT(step->loss < loss && isnan(step->validation_loss) && isnan(step->validation_accuracy));
    EXPECT(isfinite(first_float(gradients) + first_float(outputs)));
}

static void train(const ampc_model *model, const char *path) {
    int steps = 0;
    ampc_options *options = options_of("loss=cross-entropy optimizer=sgd lr=0.125 loss-scale=8 "
                                       "epochs=3");
    ampc_options_on_step(options, count_step, &steps);
    ampc_trainer *trainer = NULL;
    ampc_dataset *data = NULL, *validation = NULL;
    CALL(ampc_trainer_new, model, options, &trainer);
    CALL(ampc_dataset_open, path, trainer, &data);
    CALL(ampc_dataset_new, BATCH, 2, trainer, &validation);
    double first = 0, last = 0, accuracy = 0;
    CALL(ampc_trainer_epoch, trainer, data, &first);
    CALL(ampc_trainer_fit, trainer, data, validation);
    CALL(ampc_trainer_evaluate, trainer, data, &last, &accuracy);
    EXPECT(steps == 3 && last < first && accuracy > 0);
    EXPECT(ampc_scaler_value(ampc_trainer_scaler(trainer)) == 8);

    char *text = NULL;
    CALL(ampc_trainer_report, trainer, &text);
    leave("trainer.json", text);
    train_by_hand(trainer);
    ampc_tensors *weights = NULL;
    ampc_model *trained = NULL;
    CALL(ampc_trainer_weights, trainer, &weights);
    CALL(ampc_trainer_model, trainer, &trained);
    CALL(ampc_trainer_save, trainer, "checkpoint");
    CALL(ampc_trainer_save_page, trainer, "training.html");
    EXPECT(isfinite(first_float(weights)) && ampc_model_input(trained, 0));
    ampc_model_free(trained);
    ampc_dataset_free(validation);
    ampc_dataset_free(data);
    ampc_trainer_free(trainer);
    ampc_options_free(options);
}

// Two ranks trade their elements over a socket, one at a time.
static int add_peer(void *socket, void *elements, size_t size, ampc_dtype dtype) {
    EXPECT(dtype == AMPC_FP32 || dtype == AMPC_FP64);
    size_t width = ampc_dtype_size(dtype);
    for (size_t i = 0; i < size; i++) {
        union {
            float narrow;
            double wide;
        } theirs;
        EXPECT(send(*(int *)socket, (char *)elements + i * width, width, 0) > 0);
        EXPECT(recv(*(int *)socket, &theirs, width, MSG_WAITALL) > 0);
        if (dtype == AMPC_FP32)
            ((float *)elements)[i] += theirs.narrow;
        else
            ((double *)elements)[i] += theirs.wide;
    }
    return 0;
}

static void train_on_two_ranks(const ampc_model *model) {
    int sockets[2], status = 0;
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    int rank = fork() == 0;
    close(sockets[!rank]);
    ampc_options *options = options_of("loss=cross-entropy policy=f32 threads=1");
    ampc_trainer *trainer = NULL;
    char *text = NULL;
    CALL(ampc_options_on_reduce, options, rank, 2, add_peer, &sockets[rank]);
    CALL(ampc_trainer_new, model, options, &trainer);
    CALL(ampc_trainer_step, trainer, BATCH, 2, NULL);
    if (rank == 1)
        _exit(0);
    EXPECT(wait(&status) > 0 && status == 0);
    CALL(ampc_trainer_report, trainer, &text);
    leave("ranks.json", text);
    ampc_trainer_free(trainer);
    ampc_options_free(options);
}

int main(int argc, char **argv) {
    EXPECT(argc == 4 && *ampc_version());
    for (char *word = strtok(settings, " "); word; word = strtok(NULL, " "))
        ampc_options_free(options_of(word));
    ampc_options *options = options_of("");
    EXPECT(ampc_options_set(options, "absent", "1", NULL) == AMPC_USAGE);
    ampc_options_free(options);

    ampc_model *model = NULL;
    EXPECT(ampc_model_load("absent.onnx", &model, &error) == AMPC_IO);
    EXPECT(error.status == AMPC_IO && strstr(error.message, "absent.onnx"));
    CALL(ampc_model_load, argv[1], &model);
    train_on_two_ranks(model); // it forks, so it comes before any thread starts
    ampc_model *mixed = convert(model);
    check(model, mixed);
    float exact = run(model, argv[3]), rounded = run(mixed, argv[3]);
    EXPECT(exact != rounded && fabsf(exact - rounded) < 1e-2f * fabsf(exact));
    scale();
    train(model, argv[2]);
    ampc_model_free(mixed);
    ampc_model_free(model);
    return 0;
}
