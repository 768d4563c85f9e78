// Running on the caller's memory.
#include "compile/session.h"
#include "handles.h"

// Outputs that are computed, seen through a view, repeated, passed through, and sized by the data.
static const char MODEL[] =
    "opset 26 graph (x: fp32[N]) { y = Neg(x)  a = Abs(x)  v = Flatten<axis=0>(a)"
    "  again = Identity(y)  same = Identity(x)  found = NonZero(x)"
    "  s = SequenceConstruct(x)  return y, v, again, same, found, s }";
static const float X[] = {-1, 0, 3};
static const int64_t LENGTH = 3;
static const ampc_tensor INPUT_X = {"x", AMPC_FP32, 1, &LENGTH, X};

TEST(buffers, receive_every_sort_of_dense_output) {
    ampc_session *session = session_for(arena, MODEL, NULL);
    float y[4], v[3], again[3], same_x[3];
    int64_t found[3];
    const ampc_buffer buffers[] = {{"found", found, sizeof found},
                                   {"y", y, sizeof y},
                                   {"v", v, sizeof v},
                                   {"again", again, sizeof again},
                                   {"same", same_x, sizeof same_x}};
    ampc_tensors *outputs = NULL;
    ampc_error error;
    y[3] = 7;
    ASSERT_OK(ampc_session_run_with(session, &INPUT_X, 1, buffers, 5, NULL, &outputs, &error));
    own_tensors(arena, outputs);
    cr_assert(y[0] == 1 && y[2] == -3 && y[3] == 7 && again[2] == -3 && v[0] == 1);
    cr_assert(same_x[0] == -1 && found[0] == 0 && found[1] == 2);
    const ampc_tensor *items = ampc_tensors_items(outputs);
    cr_assert(items[0].data == y && items[4].data == found && items[4].dims[1] == 2);

    // The next run has forgotten them.
    y[0] = v[0] = 9;
    ASSERT_OK(ampc_session_run(session, &INPUT_X, 1, &outputs, &error));
    own_tensors(arena, outputs);
    cr_assert(y[0] == 9 && v[0] == 9 && *(const float *)ampc_tensors_items(outputs)->data == 1);
}

static void note_address(void *addresses, const Node *node, const Tensor *tensors) {
    if (node_is(node, "Abs")) {
        ((const void **)addresses)[0] = tensors[node_input(node, 0)->id].data;
        ((const void **)addresses)[1] = tensors[node->outputs[0]->id].data;
    }
}

TEST(buffers, are_where_the_kernel_reads_and_writes) {
    ampc_session *session = session_for(arena, MODEL, NULL);
    float v[3];
    const void *addresses[2] = {0};
    Destination destinations[6] = {[1] = {v, sizeof v}};
    Tensor outputs[6];
    executor_run(
        session->executor, heap_new(arena),
        bind_inputs(arena, &session->signature, &INPUT_X, 1, NULL).tensors, outputs,
        &(RunOptions){&(Watcher){note_address, (void *)addresses}, .destinations = destinations});
    cr_assert(addresses[0] == X && addresses[1] == v);
}

TEST(buffers, need_no_alignment_and_may_be_empty) {
    ampc_session *session = session_for(arena, MODEL, NULL);
    float storage[4], y[3];
    ampc_buffer buffer = {"y", (char *)storage + 1, sizeof y};
    ampc_error error;
    ASSERT_OK(ampc_session_run_with(session, &INPUT_X, 1, &buffer, 1, NULL, NULL, &error));
    memcpy(y, buffer.data, sizeof y);
    cr_assert(y[0] == 1 && y[2] == -3);
    ampc_tensor nothing = {"x", AMPC_FP32, 1, (int64_t[]){0}};
    ASSERT_OK(
        ampc_session_run_with(session, &nothing, 1, &(ampc_buffer){"y"}, 1, NULL, NULL, &error));
}

TEST(buffers, that_are_unsound_are_refused_and_never_overrun) {
    ampc_session *session = session_for(arena, MODEL, NULL);
    float memory[6] = {0};
    const struct {
        ampc_buffer buffers[2];
        ampc_status status;
        const char *words;
    } cases[] = {
        {{{"y", memory, 11}},
         AMPC_INVALID,
         "'y' of shape [3] needs 12 bytes, but its buffer has 11"},
        {{{"again", memory, 8}}, AMPC_INVALID, "output 'again' of shape [3] needs 12 bytes"},
        {{{"found", memory, 8}}, AMPC_INVALID, "'found' of shape [1, 2] needs 16 bytes"},
        {{{"y", NULL, 0}}, AMPC_INVALID, "its buffer has 0"},
        {{{"s", memory, 24}}, AMPC_INVALID, "'s' is a sequence"},
        {{{"z", memory, 12}}, AMPC_INVALID, "no output 'z'"},
        {{{"y", NULL, 12}}, AMPC_USAGE, "the buffer for 'y' is null"},
        {{{NULL, memory, 12}}, AMPC_USAGE, "has no name"},
        {{{"y", (void *)(X + 2), 12}}, AMPC_USAGE, "overlaps input 'x'"},
        {{{"y", memory, 12}, {"v", memory + 2, 12}}, AMPC_USAGE, "'y' and 'v' overlap"},
        {{{"y", memory, 12}, {"y", memory + 3, 12}}, AMPC_USAGE, "two buffers"},
    };
    ampc_error error;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        ASSERT_REFUSED(cases[i].status, cases[i].words,
                       ampc_session_run_with(session, &INPUT_X, 1, cases[i].buffers,
                                             cases[i].buffers[1].name ? 2 : 1, NULL, NULL, &error));
    cr_assert_arr_eq(memory, (float[6]){0}, sizeof memory);
    ASSERT_REFUSED(AMPC_USAGE, "'outputs' is null",
                   ampc_session_run_with(session, &INPUT_X, 1, NULL, 0, NULL, NULL, &error));
}
