// AddressSanitizer knows malloc's blocks alone. Code that divides memory in its own way tells it
// which parts are off limits. In other builds these do nothing.
#pragma once

#include <stddef.h>

#if defined(__has_feature) && !defined(__SANITIZE_ADDRESS__)
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ 1 // NOLINT(bugprone-reserved-identifier): GCC's name, for clang too
#endif
#endif

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
enum { IS_SANITIZED = 1 };
#define FORBID_MEMORY(start, size) ASAN_POISON_MEMORY_REGION(start, size)
#define ALLOW_MEMORY(start, size) ASAN_UNPOISON_MEMORY_REGION(start, size)
#else
enum { IS_SANITIZED = 0 };
#define FORBID_MEMORY(start, size) ((void)(start), (void)(size))
#define ALLOW_MEMORY(start, size) ((void)(start), (void)(size))
#endif
