// infer models/digits.onnx: reads a drawn digit, in half precision.
#include <ampc/ampc.h>
#include <stdio.h>

int main(int argc, char **argv) {
    float pixels[8][8] = {{0}}, scores[10] = {0};
    for (int row = 0; row < 8; row++)
        pixels[row][3] = pixels[row][4] = 1; // an upright stroke
    const int64_t shape[] = {1, 1, 8, 8};
    ampc_tensor input = {"image", AMPC_FP32, 4, shape, pixels, AMPC_DENSE};
    ampc_buffer output = {"probabilities", scores, sizeof scores};

    ampc_error error;
    ampc_options *options = NULL;
    ampc_model *model = NULL;
    ampc_session *session = NULL;
    int failed = ampc_options_new(&options, &error) ||
                 ampc_options_set(options, "dtype", "fp16", &error) ||
                 ampc_model_load(argc > 1 ? argv[1] : "models/digits.onnx", &model, &error) ||
                 ampc_session_new(model, options, &session, &error) ||
                 ampc_session_run_with(session, &input, 1, &output, 1, NULL, NULL, &error);
    if (failed)
        fprintf(stderr, "infer: %s\n", error.message);
    for (int digit = 0; !failed && digit < 10; digit++)
        printf("probabilities[%d] = %.3f\n", digit, scores[digit]);
    ampc_session_free(session);
    ampc_model_free(model);
    ampc_options_free(options);
    return failed;
}
