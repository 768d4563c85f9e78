// A watcher that ends a run with STATUS_OVERFLOW when a tensor does not fit the half type in which
// it is stored. An infinity that was there before, as in a mask, is no overflow.
#pragma once

#include "runtime/executor.h"

extern const Watcher OVERFLOW_GUARD;
