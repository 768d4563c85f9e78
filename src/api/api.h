// What the public functions share: their handles, and the way in and out of the library.
#pragma once

#include <ampc/ampc.h>
#include <stdatomic.h>

#include "api/measure/options.h"
#include "api/train/options.h"
#include "base/progress.h"
#include "passes/precision/precision.h"

struct ampc_options {
    Arena *arena;
    Policy policy;
    bool has_policy; // some precision setting was given
    bool has_types;  // "policy" was one of them
    const char *plan_path, *external_data;
    int64_t opset; // 0 keeps the model's
    int threads;   // 0 keeps OpenMP's
    bool strict;
    bool refuses_half;
    bool guard, has_guard;
    Allowance allowance;
    atomic_bool *is_cancelled; // in the arena, so that a copy sees it; may be null
    Poll poll;
    MeasureOptions measure;
    TrainingOptions training;
    Progress progress;
    ampc_note_fn *note;
    void *note_user;
};

#define DEFAULT_OPTIONS ((ampc_options){.policy = DEFAULT_POLICY})

struct ampc_model {
    Arena *arena;
    atomic_size_t holders;
    const char *path;                    // for messages
    const Model *ir;                     // typed, and with its functions as they were
    const struct Conversion *conversion; // null unless it was converted
    VEC(ampc_port) inputs;
    const ampc_port *outputs;
};

// A handle in a scratch arena.
ampc_model *model_handle_new(const char *path);
// Detaches the handle once its `ir` is whole.
ampc_model *model_for_caller(ampc_model *model);
ampc_port *describe_ports(Arena *arena, const Declaration *declarations, size_t count);
// Hands the caller's reference to the arena.
void model_adopt(Arena *arena, ampc_model *model);
// Takes a reference that ends with the arena.
void model_hold(Arena *arena, const ampc_model *model);
// A typed copy for passes to change, with its functions inlined.
Model *model_working_copy(Arena *arena, const ampc_model *model);

typedef struct {
    Trap trap;
    const ampc_options *options; // never null
    ampc_options defaults;
    Budget budget;
    int outer_threads;
} Entry;

// A public function reads:
//
//     Entry entry;
//     if (setjmp(*enter(&entry, options)))
//         return failed(&entry, error);
//     ...
//     return succeeded(&entry);
jmp_buf *enter(Entry *entry, const ampc_options *options);
ampc_status failed(Entry *entry, ampc_error *error);
ampc_status succeeded(Entry *entry);

#define REQUIRE(argument) require_argument(argument, #argument, __func__)
static inline void require_argument(const void *argument, const char *name, const char *function) {
    if (!argument)
        fail_as(STATUS_USAGE, "%s: '%s' is null", function, name);
}

void send_note(const ampc_options *options, const char *format, ...) PRINTF_LIKE(2, 3);
char *text_for_caller(const char *text); // for ampc_text_free
