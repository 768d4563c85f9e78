// What a call may spend, in time and in memory. A budget belongs to a trap (error.h), and holds for
// all the work under it.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct {
    double seconds; // 0 for no limit
    size_t memory;  // in bytes held at once; 0 for no limit
} Allowance;

// Asks the caller, on its own thread and now and then, whether to stop.
typedef struct {
    int (*wants_stop)(void *user); // may be null
    void *user;
} Poll;

typedef struct Budget {
    Allowance allowance;
    const atomic_bool *is_cancelled; // may be null
    Poll poll;
    struct Budget *outer; // a call within a call spends from both
    pthread_t caller;
    double deadline, next_poll;
    atomic_llong spent;
    atomic_bool is_stopped, has_refused;
} Budget;

// Puts the innermost trap under the budget.
void budget_open(Budget *budget, Allowance allowance, const atomic_bool *cancelled, Poll poll);

// What the tightest of the budgets over the innermost trap has left.
Allowance budget_left(void);

// Fails if the call is cancelled or out of time. Long work calls it wherever it is safe to stop.
void budget_check(void);
// The same question, for code that must not fail. Once true, it stays so.
bool budget_is_spent(void);

// Charges memory, unless that would pass a cap, which fail_no_memory() then names. `charged`
// receives what to refund.
bool budget_charge(size_t size, size_t *charged);
void budget_refund(size_t charged);
// What is made for later calls too, such as plans and packed weights, is charged to none. Returns
// the former setting, for the caller to restore.
bool budget_exempt(bool is_exempt);

double clock_seconds(void); // on a clock that never jumps
