// VECTORIZED compiles a function's loops once per x86-64 vector width, and the loader picks one
// for the CPU. Arm64 always has NEON, so there the plain build is the vector build.
#pragma once

#if defined(__x86_64__) && defined(__gnu_linux__) && !defined(__clang__) && __GNUC__ >= 12 &&      \
    !defined(__SANITIZE_THREAD__)
#define VECTORIZED __attribute__((target_clones("default", "arch=x86-64-v3", "arch=x86-64-v4")))
#else
#define VECTORIZED
#endif

// For the helpers of such a function: only forced inlining reaches into every clone.
#define INLINED static inline __attribute__((always_inline))
