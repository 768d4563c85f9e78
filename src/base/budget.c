#include "base/budget.h"

#include <float.h>
#include <math.h>
#include <time.h>

#include "base/crowding.h"
#include "base/error.h"

double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static const double POLL_INTERVAL = 0.05;

void budget_open(Budget *budget, Allowance allowance, const atomic_bool *cancelled, Poll poll) {
    Trap *trap = trap_innermost();
    *budget = (Budget){allowance, cancelled, poll, trap->budget, pthread_self()};
    if (allowance.seconds > 0)
        budget->deadline = clock_seconds() + allowance.seconds;
    if (poll.wants_stop)
        budget->next_poll = clock_seconds() + POLL_INTERVAL;
    trap->budget = budget;
}

Allowance budget_left(void) {
    Allowance left = {0};
    for (Budget *budget = trap_innermost()->budget; budget; budget = budget->outer) {
        // Neither may reach 0, which means no limit.
        double seconds = fmax(budget->deadline - clock_seconds(), DBL_MIN);
        long long memory = (long long)budget->allowance.memory - budget->spent;
        size_t bytes = memory > 0 ? (size_t)memory : 1;
        if (budget->deadline > 0 && (left.seconds == 0 || seconds < left.seconds))
            left.seconds = seconds;
        if (budget->allowance.memory && (!left.memory || bytes < left.memory))
            left.memory = bytes;
    }
    return left;
}

// The answer sticks, since code under an inner trap may pass over one failure.
static bool is_cancelled(Budget *budget) {
    if (budget->poll.wants_stop && pthread_equal(budget->caller, pthread_self()) &&
        clock_seconds() >= budget->next_poll) {
        budget->next_poll = clock_seconds() + POLL_INTERVAL;
        if (budget->poll.wants_stop(budget->poll.user))
            budget->is_stopped = true;
    }
    return budget->is_stopped || (budget->is_cancelled && *budget->is_cancelled);
}

static Budget *spent_budget(void) {
    Budget *budget = trap_innermost()->budget;
    while (budget && !is_cancelled(budget) &&
           !(budget->deadline > 0 && clock_seconds() > budget->deadline))
        budget = budget->outer;
    return budget;
}

bool budget_is_spent(void) {
    return spent_budget() != NULL;
}

void budget_check(void) {
    crowding_check(); // all long work passes here, whoever starts its threads
    Budget *budget = spent_budget();
    if (budget && is_cancelled(budget))
        fail_as(STATUS_CANCELLED, "the call was cancelled");
    if (budget)
        fail_as(STATUS_TIMEOUT, "the call took longer than its timeout of %g s",
                budget->allowance.seconds);
}

bool budget_charge(size_t size, size_t *charged) {
    const Trap *trap = trap_innermost();
    bool fits = true;
    *charged = 0;
    for (Budget *budget = trap && !trap->is_exempt ? trap->budget : NULL; budget;
         budget = budget->outer) {
        if (!budget->allowance.memory)
            continue;
        *charged = size;
        long long spent = atomic_fetch_add(&budget->spent, (long long)size) + (long long)size;
        if (spent > (long long)budget->allowance.memory) {
            budget->has_refused = true;
            fits = false;
        }
    }
    if (!fits)
        budget_refund(size);
    return fits;
}

void budget_refund(size_t charged) {
    const Trap *trap = charged ? trap_innermost() : NULL;
    for (Budget *budget = trap ? trap->budget : NULL; budget; budget = budget->outer)
        if (budget->allowance.memory)
            atomic_fetch_sub(&budget->spent, (long long)charged);
}

bool budget_exempt(bool is_exempt) {
    Trap *trap = trap_innermost();
    bool was_exempt = trap->is_exempt;
    trap->is_exempt = is_exempt;
    return was_exempt;
}
