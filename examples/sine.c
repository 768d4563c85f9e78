/* Fits sin(3.14 x) with a 1-50-1 tanh network, in fp16 over fp32 weights, and draws the fit.
 *
 *     sine models/sine.onnx
 */
#include <ampc/ampc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { POINTS = 73, LINES = 21, STEPS = 2000 };

static ampc_error error;

static void check(ampc_status status) {
    if (status != AMPC_OK) {
        fprintf(stderr, "sine: %s\n", error.message);
        exit(EXIT_FAILURE);
    }
}

static ampc_trainer *new_trainer(const char *path) {
    ampc_model *model = NULL;
    ampc_options *options = NULL;
    ampc_trainer *trainer = NULL;
    check(ampc_model_load(path, &model, &error));
    check(ampc_options_new(&options, &error));
    check(ampc_options_set(options, "policy", "p=f32,c=f16,o=f32", &error));
    check(ampc_options_set(options, "loss", "mse", &error));
    check(ampc_options_set(options, "optimizer", "adam", &error));
    check(ampc_options_set(options, "lr", "0.005", &error));
    check(ampc_trainer_new(model, options, &trainer, &error));
    ampc_options_free(options);
    ampc_model_free(model);
    return trainer;
}

/* ampc_trainer_step() does both halves in one call. */
static void train(ampc_trainer *trainer, const ampc_tensor *batch, size_t count) {
    for (int i = 0; i < STEPS; i++) {
        ampc_tensors *gradients = NULL;
        const ampc_step *step = NULL;
        check(ampc_trainer_gradients(trainer, batch, count, NULL, &gradients, NULL, &error));
        check(ampc_trainer_update(trainer, ampc_tensors_items(gradients),
                                  ampc_tensors_count(gradients), &step, &error));
        ampc_tensors_free(gradients);
        if (i == 0 || step->skipped || step->step % (STEPS / 4) == 0)
            printf("step %4d  loss %.6f  scale %g%s\n", i + 1, step->loss, step->scale,
                   step->skipped ? "  (overflowed, skipped)" : "");
    }
}

static void predict(const ampc_trainer *trainer, const ampc_tensor *x, float *y) {
    ampc_model *model = NULL;
    ampc_session *session = NULL;
    ampc_tensors *outputs = NULL;
    check(ampc_trainer_model(trainer, &model, &error));
    check(ampc_session_new(model, NULL, &session, &error));
    check(ampc_session_run(session, x, 1, &outputs, &error));
    memcpy(y, ampc_tensors_items(outputs)[0].data, POINTS * sizeof *y);
    ampc_tensors_free(outputs);
    ampc_session_free(session);
    ampc_model_free(model);
}

static long line_of(float y) {
    return lroundf((1 - y) * (LINES - 1) / 2);
}

static void draw(const float *wanted, const float *fitted) {
    static const char MARKS[] = " .o*";
    float worst = 0;
    printf("\n. sin(3.14 x)   o the network   * both\n");
    for (int line = 0; line < LINES; line++) {
        printf("%4.1f |", 1 - 2.0 * line / (LINES - 1));
        for (int i = 0; i < POINTS; i++)
            putchar(MARKS[(line_of(wanted[i]) == line) + 2 * (line_of(fitted[i]) == line)]);
        putchar('\n');
    }
    for (int i = 0; i < POINTS; i++)
        worst = fmaxf(worst, fabsf(fitted[i] - wanted[i]));
    printf("%8s%*s%*s\nlargest error: %.4f\n", "-1", POINTS / 2 - 1, "0", POINTS / 2, "1", worst);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: sine models/sine.onnx\n");
        return EXIT_FAILURE;
    }
    float x[POINTS], y[POINTS], fitted[POINTS];
    for (int i = 0; i < POINTS; i++) {
        x[i] = 2 * (float)i / (POINTS - 1) - 1;
        y[i] = sinf(3.14f * x[i]);
    }
    const int64_t dims[] = {POINTS, 1};
    const ampc_tensor batch[] = {{"x", AMPC_FP32, 2, dims, x}, {"target", AMPC_FP32, 2, dims, y}};

    ampc_trainer *trainer = new_trainer(argv[1]);
    train(trainer, batch, 2);
    predict(trainer, &batch[0], fitted);
    ampc_trainer_free(trainer);
    draw(y, fitted);
    return EXIT_SUCCESS;
}
