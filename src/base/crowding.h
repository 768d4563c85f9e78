// Stops waiting threads from spinning while other work needs their cores.
//
// A libgomp thread spins for milliseconds before it sleeps. That is fastest on free cores. On
// crowded ones it keeps the thread that it waits for off the core, and a short loop takes a
// thousand times as long. No fixed count of spins suits both, and only the environment at load can
// set one. But libgomp all but stops spinning while it has more threads than cores. So when the
// cores are crowded, ampc parks that many threads for a while. They do no work, so no result
// depends on them. GOMP_SPINCOUNT or OMP_WAIT_POLICY in the environment turns this off.
#pragma once

#include <stdbool.h>

// Looks, now and then, at how long this thread has had to wait for a core. It is cheap enough to
// call between any two kernels.
void crowding_check(void);
// Whether waiting threads sleep now, so that each parallel loop has to wake them.
bool cores_are_crowded(void);
