// Cancellation, the timeout and the memory cap. Each ends a call, and leaves its handles usable.
#include <stdlib.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/parallel.h"
#include "handles.h"

// Adds 1 to `size` zeros, `trips` times, and keeps every sum.
static const char COUNTER[] =
    "opset 26 graph (trips: int64[], size: int64[1]) { one: fp32[] = {1}"
    "  zeros = ConstantOfShape(size)"
    "  last, all = Loop<body=graph (i: int64[], go: bool[], sum: fp32[N]) {"
    "    next = Add(sum, one)  return go, next, next }>(trips, _, zeros) @count"
    "  total = ReduceSum<keepdims=0>(all)  return total }";
// Its body has no step to stop at.
static const char IDLER[] = "opset 26 graph (trips: int64[], size: int64[1]) {"
                            "  last = Loop<body=graph (i: int64[], go: bool[], s: int64[1]) {"
                            "    return go, s }>(trips, _, size) @idle  return last }";

static ampc_status count(ampc_session *session, const ampc_options *options, int64_t trips,
                         int64_t size, ampc_error *error) {
    const ampc_tensor inputs[] = {{"trips", AMPC_INT64, 0, NULL, &trips},
                                  {"size", AMPC_INT64, 1, (int64_t[]){1}, &size}};
    ampc_tensors *outputs = NULL;
    ampc_status status =
        ampc_session_run_with(session, inputs, 2, NULL, 0, options, &outputs, error);
    const ampc_tensor *result = ampc_tensors_items(outputs);
    if (result && result->dtype == AMPC_FP32)
        cr_assert_eq(2 * *(const float *)result->data, (float)(size * trips * (trips + 1)));
    ampc_tensors_free(outputs);
    return status;
}

TEST(budget, a_timeout_ends_a_loop) {
    const ampc_options *options = options_for(arena, "timeout", "0.02");
    const char *sources[] = {COUNTER, IDLER};
    ampc_error error;
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        ampc_session *session = session_for(arena, sources[i], NULL);
        ASSERT_REFUSED(AMPC_TIMEOUT, "longer than its timeout of 0.02 s",
                       count(session, options, INT64_MAX, 1, &error));
        ASSERT_OK(count(session, NULL, 3, 2, &error));
    }
}

TEST(budget, a_session_keeps_its_limits_and_a_call_may_replace_them) {
    ampc_session *session = session_for(arena, COUNTER, options_for(arena, "timeout", "1e-9"));
    ampc_error error;
    ASSERT_REFUSED(AMPC_TIMEOUT, "test.onnx", count(session, NULL, 1000, 2, &error));
    ASSERT_OK(count(session, options_for(arena, "timeout", "1000"), 1000, 2, &error));
}

static void *cancel(void *options) {
    ampc_options_cancel(options);
    return NULL;
}

static int cancel_from_another_thread(void *options) {
    pthread_t thread;
    cr_assert(!pthread_create(&thread, NULL, cancel, options) && !pthread_join(thread, NULL));
    return 0;
}

TEST(budget, another_thread_cancels_a_running_loop) {
    ampc_session *session = session_for(arena, IDLER, NULL);
    ampc_options *options = options_for(arena, NULL, NULL);
    ampc_options_on_poll(options, cancel_from_another_thread, options);
    ampc_error error;
    ASSERT_REFUSED(AMPC_CANCELLED, "the call was cancelled",
                   count(session, options, INT64_MAX, 1, &error));
    ASSERT_REFUSED(AMPC_CANCELLED, "cancelled", count(session, options, 1, 1, &error));
    ASSERT_OK(count(session, NULL, 3, 1, &error));
}

static int stop_at_second_poll(void *polls) {
    return ++*(int *)polls == 2;
}

TEST(budget, the_poll_callback_cancels_one_call) {
    int polls = 2; // so that preparing is not stopped
    ampc_options *options = options_for(arena, NULL, NULL);
    ampc_options_on_poll(options, stop_at_second_poll, &polls);
    ampc_session *session = session_for(arena, IDLER, options);
    polls = 0;
    ampc_error error;
    ASSERT_REFUSED(AMPC_CANCELLED, "cancelled", count(session, NULL, INT64_MAX, 1, &error));
    cr_assert_eq(polls, 2);
    ASSERT_OK(count(session, NULL, 3, 1, &error));
}

TEST(budget, a_cap_bounds_what_is_held_at_once) {
    ampc_session *session = session_for(arena, COUNTER, options_for(arena, "max-memory", "1M"));
    const char *words = "needs more than its max-memory of 1048576 bytes";
    ampc_error error;
    ASSERT_REFUSED(AMPC_NO_MEMORY, words, count(session, NULL, 1, 1 << 30, &error));
    ASSERT_REFUSED(AMPC_NO_MEMORY, words, count(session, NULL, INT64_MAX, 1024, &error));
    ASSERT_REFUSED(AMPC_NO_MEMORY, words, count(session, NULL, INT64_MAX, 0, &error));
    ASSERT_OK(count(session, NULL, 64, 1024, &error));
    // What a loop lets go of is not counted again.
    session = session_for(arena, IDLER, options_for(arena, "max-memory", "32K"));
    ASSERT_OK(count(session, NULL, 10000, 1, &error));
}

TEST(budget, a_cap_counts_a_workspace_that_an_earlier_call_left) {
    ampc_session *session = session_for(
        arena, "opset 26 graph (x: fp32[N]) { a = Exp(x)  y = ReduceMax(a)  return y }", NULL);
    int64_t length = 1 << 18;
    ampc_tensor x = {"x", AMPC_FP32, 1, &length, NEW_ARRAY(arena, float, length)};
    float y = 0;
    ampc_buffer buffer = {"y", &y, sizeof y};
    const ampc_options *small = options_for(arena, "max-memory", "1000K"),
                       *enough = options_for(arena, "max-memory", "1200K");
    ampc_error error;
    for (int round = 0; round < 2; round++) {
        ASSERT_REFUSED(AMPC_NO_MEMORY, "max-memory",
                       ampc_session_run_with(session, &x, 1, &buffer, 1, small, NULL, &error));
        ASSERT_OK(ampc_session_run_with(session, &x, 1, &buffer, 1, enough, NULL, &error));
    }
    cr_assert_eq(y, 1);
}

static void allocate_much(void *context, int64_t begin, int64_t end) {
    (void)context, (void)begin, (void)end;
    arena_buffer(scratch_arena(), 1 << 20, 1);
}

static void spend_in_parallel(void) {
    Budget budget;
    budget_open(&budget, (Allowance){.memory = 1 << 16}, NULL, (Poll){0});
    parallel_for(2, 1, allocate_much, NULL);
}

TEST(budget, holds_in_a_parallel_loop) {
    parallel_set_threads(2);
    ASSERT_FAILS("max-memory of 65536 bytes", spend_in_parallel());
}

static void wait_for(pthread_mutex_t *lock) {
    Budget budget;
    budget_open(&budget, (Allowance){.seconds = 0.01}, NULL, (Poll){0});
    lock_hold(lock);
}

static void *lock_for_good(void *lock) {
    pthread_mutex_lock(lock);
    return NULL;
}

TEST(budget, a_lock_is_released_by_a_failure_and_waiting_for_one_times_out) {
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    ASSERT_FAILS("inside", lock_hold(&lock); fail("inside"));
    pthread_t thread;
    cr_assert(!pthread_create(&thread, NULL, lock_for_good, &lock) && !pthread_join(thread, NULL));
    ASSERT_FAILS("timeout", wait_for(&lock));
}

static const char LAYER[] = "opset 26 graph (x: fp32[N,1024]) { w: fp32[1024,2048] = {0.5, -0.25}"
                            "  y = MatMul(x, w)  return y: fp32[N,2048] }";

static void cancel_on_progress(void *options, const char *stage, uint64_t done, uint64_t total) {
    (void)stage;
    cr_assert_leq(done, total);
    ampc_options_cancel(options);
}

static ampc_options *self_cancelling(Arena *arena) {
    ampc_options *options = options_for(arena, "dtype", "fp16");
    ampc_options_on_progress(options, cancel_on_progress, options);
    return options;
}

TEST(budget, ends_converting_preparing_and_saving) {
    const ampc_model *model = model_for(arena, LAYER);
    ampc_model *mixed = NULL;
    ampc_session *session = NULL;
    void *bytes = NULL;
    size_t size = 0;
    char folder[] = "/tmp/ampc-test-XXXXXX";
    cr_assert(mkdtemp(folder));
    const char *path = arena_format(arena, "%s/model.onnx", folder);
    ampc_error error;
    ASSERT_REFUSED(AMPC_CANCELLED, "cancelled",
                   ampc_model_convert(model, self_cancelling(arena), &mixed, &error));
    ASSERT_REFUSED(AMPC_CANCELLED, "cancelled",
                   ampc_session_new(model, self_cancelling(arena), &session, &error));
    ASSERT_REFUSED(AMPC_CANCELLED, "cancelled",
                   ampc_model_save_bytes(model, self_cancelling(arena), &bytes, &size, &error));
    ampc_options *options = self_cancelling(arena);
    ASSERT_OK(ampc_options_set(options, "external-data", "weights", &error));
    ASSERT_REFUSED(AMPC_CANCELLED, "cancelled",
                   ampc_model_save(model, path, options, NULL, &error));
    ASSERT_REFUSED(AMPC_CANCELLED, "cancelled",
                   ampc_model_save(model, path, self_cancelling(arena), NULL, &error));
    ASSERT_REFUSED(
        AMPC_TIMEOUT, "timeout",
        ampc_model_convert(model, options_for(arena, "timeout", "1e-9"), &mixed, &error));
    ASSERT_REFUSED(AMPC_NO_MEMORY, "max-memory",
                   ampc_model_save_bytes(model, options_for(arena, "max-memory", "4M"), &bytes,
                                         &size, &error));
    cr_assert(!mixed && !session && !bytes);
    cr_assert_eq(rmdir(folder), 0, "a file was left");
    ASSERT_OK(ampc_model_convert(model, NULL, &mixed, &error));
    ampc_model_free(mixed);
}

TEST(budget, bad_limits_are_refused) {
    ampc_options *options = options_for(arena, NULL, NULL);
    ampc_error error;
    const char *times[] = {"", "0", "-1", "soon", "1s", "nan", "1e999"};
    for (size_t i = 0; i < COUNT_OF(times); i++)
        ASSERT_REFUSED(AMPC_USAGE, "number of seconds",
                       ampc_options_set(options, "timeout", times[i], &error));
    const char *sizes[] = {"",    "0",    "-1",          "M",
                           "1MB", "1.5G", "9999999999G", "99999999999999999999"};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        ASSERT_REFUSED(AMPC_USAGE, "number of bytes",
                       ampc_options_set(options, "max-memory", sizes[i], &error));
}
