// The runtime's public functions.
#include <stdlib.h>
#include <unistd.h>

#include "compile/session.h"
#include "handles.h"
#include "train/trainer.h"

static const char LOOKUP[] = "opset 26 graph (i: int64[N], scale: fp32[]) { scale: fp32[] = {2}"
                             "  table: fp32[3] = {10, 20, 30}  rows = Gather(table, i) @look"
                             "  y = Mul(rows, scale)  return y: fp32[N] }";

static ampc_status look_up(ampc_session *session, const void *indices, int64_t count,
                           ampc_tensors **outputs, ampc_error *error) {
    ampc_tensor input = {"i", AMPC_INT64, 1, &count, indices};
    return ampc_session_run(session, &input, 1, outputs, error);
}

TEST(session, describes_its_ports) {
    ampc_session *session = session_for(arena, LOOKUP, NULL);
    const ampc_port *input = ampc_session_input(session, 0);
    cr_assert(same(input->name, "i") && input->dtype == AMPC_INT64 && !input->may_omit);
    cr_assert(input->rank == 1 && input->dims[0] < 0 && same(input->symbols[0], "N"));
    cr_assert(ampc_session_input(session, 1)->may_omit);
    cr_assert_str_eq(ampc_session_output(session, 0)->name, "y");
    cr_assert(!ampc_session_input(session, 2) && !ampc_session_output(session, 1));
}

TEST(session, survives_a_failure_and_its_outputs_outlive_it) {
    Arena *brief = arena_new(arena);
    ampc_session *session = session_for(brief, LOOKUP, NULL);
    ampc_tensors *first = NULL, *second = NULL;
    ampc_error error;
    cr_assert_eq(look_up(session, (int64_t[]){2, 0}, 2, &first, &error), AMPC_OK);
    cr_assert_eq(look_up(session, (int64_t[]){0, 3}, 2, &second, &error), AMPC_INVALID);
    cr_assert(!second && strstr(error.message, "test.onnx: node 'look' (Gather)"));
    int64_t storage[3] = {0};
    memcpy((char *)storage + 1, (int64_t[]){1, 1}, 2 * sizeof(int64_t));
    cr_assert_eq(look_up(session, (char *)storage + 1, 2, &second, &error), AMPC_OK);
    arena_free(brief);
    const ampc_tensor *y = ampc_tensors_items(first);
    cr_assert(ampc_tensors_count(first) == 1 && same(y->name, "y") && y->dims[0] == 2);
    cr_assert_arr_eq(y->data, ((float[]){60, 20}), 2 * sizeof(float));
    cr_assert_arr_eq(ampc_tensors_items(second)->data, ((float[]){40, 40}), 2 * sizeof(float));
    ampc_tensors_free(first);
    ampc_tensors_free(second);
}

TEST(session, spares_samples_while_they_are_open) {
    char path[] = "/tmp/ampc-test-XXXXXX.npy";
    close(mkstemps(path, (int)strlen(".npy")));
    Arena *brief = arena_new(arena);
    ampc_session *session = session_for(brief, LOOKUP, NULL);
    ampc_tensors *outputs = NULL;
    ampc_samples *first = NULL, *second = NULL;
    ampc_error error;
    ASSERT_OK(look_up(session, (int64_t[]){2, 0}, 2, &outputs, &error));
    own_tensors(arena, outputs);
    ASSERT_OK(ampc_session_save_outputs(session, outputs, path, &error));
    ASSERT_OK(ampc_samples_open(path, session, &first, &error));
    ASSERT_REFUSED(AMPC_USAGE, "is the input",
                   ampc_session_save_outputs(session, outputs, path, &error));
    ampc_samples_free(first);
    ASSERT_OK(ampc_session_save_outputs(session, outputs, path, &error));
    ASSERT_OK(ampc_samples_open(path, session, &second, &error));
    arena_free(brief); // handles may be freed in any order
    ampc_samples_free(second);
    unlink(path);
}

TEST(session, refuses_unsound_arguments) {
    ampc_session *session = session_for(arena, LOOKUP, NULL);
    int64_t one = 1, negative = -1;
    const struct {
        ampc_tensor input;
        const char *words;
    } cases[] = {
        {{NULL, AMPC_INT64, 1, &one, &one}, "has no name"},
        {{"i", AMPC_INT64, 1, NULL, &one}, "dims are null"},
        {{"i", AMPC_INT64, 1, &one, NULL}, "data is null"},
        {{"i", AMPC_INT64, 1, &negative, &one}, "negative"},
        {{"i", AMPC_INT64, .kind = AMPC_NONE}, "expected a tensor, but got an empty optional"},
    };
    ampc_tensors *outputs = NULL;
    ampc_error error;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_neq(ampc_session_run(session, &cases[i].input, 1, &outputs, &error), AMPC_OK);
        cr_assert(strstr(error.message, cases[i].words), "%s", error.message);
    }
    cr_assert_eq(look_up(NULL, &one, 1, &outputs, NULL), AMPC_USAGE);
    cr_assert_eq(look_up(session, &one, 1, NULL, NULL), AMPC_USAGE);
    char *text = NULL;
    cr_assert_eq(ampc_session_profile(session, &text, NULL), AMPC_USAGE);
}

TEST(session, takes_its_own_sequence_back) {
    ampc_session *session = session_for(arena,
                                        "opset 26 graph (s: seq(fp32)) { w: fp32[1] = {7}"
                                        "  t = SequenceInsert(s, w)  return t }",
                                        NULL);
    ampc_tensor input = {"s", AMPC_FP32, 1, (int64_t[]){0}, NULL, AMPC_SEQUENCE};
    ampc_tensors *previous = NULL;
    for (int64_t length = 1; length <= 3; length++) {
        ampc_tensors *outputs = NULL;
        cr_assert_eq(ampc_session_run(session, &input, 1, &outputs, NULL), AMPC_OK);
        ampc_tensors_free(previous);
        previous = outputs;
        input = *ampc_tensors_items(outputs);
        input.name = "s";
        cr_assert_eq(input.dims[0], length);
        cr_assert_eq(*(const float *)((const ampc_tensor *)input.data)[0].data, 7);
    }
    ampc_tensors_free(previous);
}

static bool has_sum(const Model *model) {
    FOR_ALL_NODES(node, model->graph)
        if (node_is(node, "Sum"))
            return true;
    return false;
}

TEST(session, runs_and_trains_without_what_a_file_has_for_onnxruntime) {
    static const char CENTRED[] =
        "opset 26 graph (x: fp32[N,2]) { w: fp32[2,2] = {1, 2, 3, 4}"
        "  h = MatMul(x, w) @layer  mean = ReduceMean(h)  y = Sub(h, mean)"
        "  return y: fp32[N,2] }";
    ampc_options *options = options_for(arena, "deny", "ReduceMean,Sub");
    ampc_model *model = model_for(arena, CENTRED), *mixed = NULL;
    ampc_session *session = NULL;
    ampc_trainer *trainer = NULL;
    ampc_error error;
    ASSERT_OK(ampc_options_set(options, "allow", "node:layer", &error));
    ASSERT_OK(ampc_options_set(options, "strict", "true", &error));
    ASSERT_OK(ampc_options_set(options, "loss", "mse", &error));
    ASSERT_OK(ampc_model_convert(model, options, &mixed, &error));
    model_adopt(arena, mixed);
    cr_assert(has_sum(mixed->ir));
    ASSERT_OK(ampc_session_new(mixed, NULL, &session, &error));
    cr_assert(!has_sum(session->prepared));
    ampc_session_free(session);
    cr_assert(!has_sum(session_for(arena, CENTRED, options)->prepared));
    ASSERT_OK(ampc_trainer_new(model, options, &trainer, &error));
    cr_assert(!has_sum(trainer->training->evaluation.model));
    ampc_trainer_free(trainer);
}
