#include <inttypes.h>
#include <stdatomic.h>

#include "base/parallel.h"
#include "base/sanitizer.h"
#include "support.h"

enum { MOST_ITEMS = 100 };

typedef struct {
    atomic_int visits[MOST_ITEMS], ranges, freed;
    int64_t shortest_allowed, first_bad;
} Tally;

static void visit(void *context, int64_t begin, int64_t end) {
    Tally *tally = context;
    if (end - begin < tally->shortest_allowed)
        fail("a range has only %" PRId64 " items", end - begin);
    tally->ranges++;
    for (int64_t i = begin; i < end; i++)
        tally->visits[i]++;
}

static void check_loop(int threads, int64_t count, int64_t grain) {
    Tally tally = {.shortest_allowed = MAX(MIN(grain, count), 1)};
    parallel_set_threads(threads);
    parallel_for(count, grain, visit, &tally);
    cr_assert_leq(tally.ranges, threads);
    cr_assert(count < threads * MAX(grain, 1) || tally.ranges == threads, "a thread is left idle");
    for (int64_t i = 0; i < MOST_ITEMS; i++)
        if (tally.visits[i] != (i < count))
            fail("item %" PRId64 " of %" PRId64 " was visited %d times", i, count, tally.visits[i]);
}

TEST(parallel, visits_each_item_once_in_ranges_of_at_least_the_grain) {
    const int64_t counts[] = {0, 1, 2, 3, 7, 29, MOST_ITEMS}, grains[] = {0, 1, 10, 1000};
    for (int threads = 1; threads <= 3; threads++)
        for (size_t i = 0; i < COUNT_OF(counts); i++)
            for (size_t j = 0; j < COUNT_OF(grains); j++)
                check_loop(threads, counts[i], grains[j]);
}

static void visit_all_for_each(void *context, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++)
        parallel_for(MOST_ITEMS, 1, visit, context);
}

TEST(parallel, runs_a_nested_loop_on_its_own_thread) {
    if (IS_SANITIZED) // that build starts no team of threads to be nested in
        return;
    Tally tally = {0};
    parallel_set_threads(3);
    parallel_for(5, 1, visit_all_for_each, &tally);
    cr_assert_eq(tally.ranges, 5);
    cr_assert(tally.visits[0] == 5 && tally.visits[MOST_ITEMS - 1] == 5);
}

static void note_freed(void *tally) {
    ((Tally *)tally)->freed++;
}

static void fail_from_first_bad(void *context, int64_t begin, int64_t end) {
    Tally *tally = context;
    tally->ranges++;
    arena_defer(scratch_arena(), note_freed, tally);
    if (end > tally->first_bad)
        fail_as(STATUS_UNSUPPORTED, "item %" PRId64, MAX(begin, tally->first_bad));
}

static void run_failing_loop(Tally *tally) {
    Subject subject;
    subject_open_text(&subject, "the loop");
    parallel_for(MOST_ITEMS, 1, fail_from_first_bad, tally);
    subject_close(&subject);
}

TEST(parallel, reports_the_earliest_failure_on_any_threads) {
    for (int threads = 1; threads <= 4; threads++)
        for (int first_bad = 0; first_bad < MOST_ITEMS; first_bad += 33) {
            Tally *tally = NEW(arena, Tally);
            tally->first_bad = first_bad;
            parallel_set_threads(threads);
            ASSERT_FAILS("", run_failing_loop(tally));
            cr_assert_str_eq(last_failure.message,
                             arena_format(arena, "the loop: item %d", first_bad));
            cr_assert_eq(last_failure.status, STATUS_UNSUPPORTED);
            cr_assert_eq(tally->freed, tally->ranges);
        }
    check_loop(3, MOST_ITEMS, 1);
}
