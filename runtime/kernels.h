// Choosing a kernel for a call. The backends' answers are kept by node and by shapes, so a new plan
// asks them only about the steps whose shapes have changed. Threads may share it.
#pragma once

#include "runtime/backend.h"
#include "runtime/executor.h"
#include "runtime/frame.h"

typedef struct Kernels Kernels;

Kernels *kernels_new(Arena *arena, const Model *model, Purpose purpose);

typedef struct {
    const Kernel *kernel;
    CacheEntry *answer; // keeps a backend's alive; null for any other
} Choice;

// For a call that has passed the shape rule. The kernel lasts at least as long as `holder`.
Choice choose_kernel(Kernels *kernels, Frame *frame, const OpCall *call, Arena *holder);
void choice_hold(Arena *holder, Choice choice);

// The kernel's name in a profile, after it has run the call.
void kernel_describe(const Kernel *kernel, const OpCall *call, char *name, size_t size);
