// What a run reuses of earlier ones, and that reuse changes no answer.
#include <malloc.h>
#include <omp.h>
#include <sys/stat.h>

#include "base/sanitizer.h"
#include "compile/session.h"
#include "handles.h"
#include "runtime/plan.h"

// As in a decoder, `past` grows and `x` does not. The slice's bounds change with neither's shape.
static const char DECODER[] =
    "opset 26 graph (x: fp32[B,64], past: fp32[N,64]) { w: fp32[64,64] = {0.5, -0.25, 1}"
    "  table: fp32[40,1] = {1, 2, 3, 4, 5, 6, 7}  one: int64[1] = {1}"
    "  q = MatMul(x, w)  all = Concat<axis=0>(past, q)  k = MatMul(all, w)"
    "  start = Shape<end=1>(past)  end = Add(start, one)  position = Slice(table, start, end)"
    "  y = Mul(q, position)  return y, k, end }";

static const ampc_tensor *decode(Arena *arena, ampc_session *session, int64_t batch,
                                 int64_t length) {
    float *numbers = NEW_ARRAY(arena, float, 40 * 64);
    for (int i = 0; i < 40 * 64; i++)
        numbers[i] = (float)(i % 5); // so that every sum is exact
    const ampc_tensor inputs[] = {{"x", AMPC_FP32, 2, (int64_t[]){batch, 64}, numbers},
                                  {"past", AMPC_FP32, 2, (int64_t[]){length, 64}, numbers + 1}};
    ampc_tensors *outputs = NULL;
    ampc_error error;
    ASSERT_OK(ampc_session_run(session, inputs, 2, &outputs, &error));
    own_tensors(arena, outputs);
    return ampc_tensors_items(outputs);
}

static void assert_alike(const ampc_tensor *got, const ampc_tensor *expected) {
    for (size_t i = 0; i < 3; i++) {
        cr_assert_arr_eq(got[i].dims, expected[i].dims, expected[i].rank * sizeof(int64_t));
        size_t size = ampc_dtype_size(got[i].dtype) * (size_t)dims_count(got[i].dims, got[i].rank);
        cr_assert_arr_eq(got[i].data, expected[i].data, size);
    }
}

static void compare_used_with_new(Arena *arena, const char *strict) {
    ampc_options *half = options_for(arena, "dtype", "fp16");
    cr_assert(!ampc_options_set(half, "strict", strict, NULL));
    ampc_session *used = session_for(arena, DECODER, half);
    for (int64_t i = 0; i < 60; i++) {
        int64_t batch = i / 7 % 3, length = i / 2 % 20; // with repeats, and with empty tensors
        Arena *own = arena_new(arena);
        assert_alike(decode(own, used, batch, length),
                     decode(own, session_for(own, DECODER, half), batch, length));
        arena_free(own);
    }
}

TEST(executor, a_used_session_answers_as_a_new_one) {
    compare_used_with_new(arena, "false");
    compare_used_with_new(arena, "true");
}

static const Kernel *kernel_of(const RunPlan *plan, const Model *model, const char *output) {
    const PlannedStep *step = plan->steps;
    for (const Node *node = model->graph->first; node != producer_of(model, output);
         node = node->next)
        step++;
    cr_assert(step->choice.answer, "'%s' is not on the backend", output);
    return step->choice.kernel;
}

TEST(executor, a_new_plan_keeps_the_kernels_whose_shapes_stay) {
    const Model *model =
        session_for(arena, DECODER, options_for(arena, "strict", "true"))->prepared;
    Program program = program_new(arena, model);
    Frame frame = frame_new(arena, model, constants_new(arena, model), NULL);
    Kernels *kernels = kernels_new(arena, model, FOR_INFERENCE);
    Arena *holder = arena_new(arena);
    const RunPlan *plans[3] = {0};
    for (int i = 0; i < 3; i++) {
        frame.tensors[value_named(model, "x")->id] =
            (Tensor){.dtype = DTYPE_F32, .shape = SHAPE(8, 64)};
        frame.tensors[value_named(model, "past")->id] =
            (Tensor){.dtype = DTYPE_F32, .shape = SHAPE(i, 64)};
        // The second follows from the first, and the third from nothing.
        plans[i] =
            run_plan_new(holder, &program, model->graph, &frame, kernels, i == 1 ? plans[0] : NULL);
        cr_assert_eq(kernel_of(plans[i], model, "q"), kernel_of(plans[0], model, "q"));
    }
    cr_assert_neq(kernel_of(plans[1], model, "k"), kernel_of(plans[0], model, "k"));
}

static int threads_alive(void) {
    struct stat status;
    cr_assert_eq(stat("/proc/self/task", &status), 0);
    return (int)status.st_nlink - 2; // a folder has two links, and one from each folder in it
}

TEST(executor, threads_are_set_by_the_call_and_the_hosts_setting_stays) {
    omp_set_num_threads(5);
    int before = threads_alive();
    ampc_session *session =
        session_for(arena, "opset 26 graph (x: fp32[N]) { y = Exp(x)  return y }",
                    options_for(arena, "threads", "1"));
    int64_t length = 1 << 18;
    float *numbers = NEW_ARRAY(arena, float, 2 * length);
    ampc_tensor x = {"x", AMPC_FP32, 1, &length, numbers};
    ampc_buffer y = {"y", numbers + length, (size_t)length * sizeof(float)};
    ampc_error error;
    ASSERT_OK(ampc_session_run_with(session, &x, 1, &y, 1, NULL, NULL, &error));
    cr_assert_eq(threads_alive(), before);
    ASSERT_OK(ampc_session_run_with(session, &x, 1, &y, 1, options_for(arena, "threads", "3"), NULL,
                                    &error));
    cr_assert(IS_SANITIZED || threads_alive() == before + 2); // its loops are serial
    ASSERT_REFUSED(AMPC_INVALID, "missing",
                   ampc_session_run_with(session, NULL, 0, &y, 1, NULL, NULL, &error));
    cr_assert_eq(omp_get_max_threads(), 5);
}

TEST(executor, runs_inside_the_hosts_parallel_region) {
    ampc_options *options = options_for(arena, "threads", "3");
    cr_assert(!ampc_options_set(options, "strict", "true", NULL));
    ampc_session *session = session_for(arena, DECODER, options);
    const ampc_tensor *expected = decode(arena, session, 32, 8), *got[2];
    Arena *arenas[] = {arena_new(arena), arena_new(arena)};
#pragma omp parallel for num_threads(2)
    for (int i = 0; i < 2; i++)
        got[i] = decode(arenas[i], session, 32, 8);
    assert_alike(got[0], expected);
    assert_alike(got[1], expected);
}

TEST(executor, a_session_made_inside_the_hosts_parallel_region_keeps_its_threads) {
    ampc_session *session = NULL;
#pragma omp parallel num_threads(2)
#pragma omp master
    session = session_for(arena, DECODER, options_for(arena, "threads", "3"));
    cr_assert_eq(session->options.threads, 3);
}

static float draw(Arena *arena, const ampc_session *session, uint64_t seed) {
    Tensor output;
    executor_run(session->executor, heap_new(arena), NULL, &output, &(RunOptions){.seed = seed});
    return *(const float *)output.data;
}

TEST(executor, a_seed_repeats_a_runs_random_numbers) {
    const ampc_session *session =
        session_for(arena, "opset 26 graph () { y = RandomUniform<shape=[1]>()  return y }", NULL);
    float first = draw(arena, session, 1);
    cr_assert_neq(draw(arena, session, 0), draw(arena, session, 0));
    cr_assert(draw(arena, session, 2) != first && draw(arena, session, 1) == first);
}

TEST(recycler, returns_a_block_until_it_has_been_idle_for_long) {
    if (IS_SANITIZED)
        return;
    enum { SIZE = 100 << 10 };
    Recycler *recycler = recycler_new(arena);
    void *block = recycler_take(recycler, SIZE), *other = recycler_take(recycler, SIZE);
    recycler_give(recycler, block, SIZE);
    cr_assert_eq(recycler_take(recycler, SIZE + 1000), block);
    recycler_give(recycler, block, SIZE + 1000);
    recycler_give(recycler, other, SIZE);
    size_t before = mallinfo2().uordblks;
    for (int i = 0; i < IDLE_ROUNDS; i++)
        recycler_age(recycler);
    cr_assert_lt(mallinfo2().uordblks, before - 2 * (size_t)SIZE);
}

TEST(recycler, keeps_what_a_reusable_arena_outgrows) {
    if (IS_SANITIZED)
        return;
    enum { SIZE = 100 << 10 };
    Arena *scratch = arena_reusable(arena, 0, recycler_new(arena));
    void *first = arena_buffer(scratch, SIZE, 1);
    size_t before = mallinfo2().uordblks;
    arena_reset(scratch);
    cr_assert_gt(mallinfo2().uordblks, before - SIZE / 2);
    cr_assert_eq(arena_buffer(scratch, SIZE, 1), first);
}
