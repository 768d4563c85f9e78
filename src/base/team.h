// The threads of one call into the library.
//
// OpenMP may grant a parallel region fewer threads than omp_get_max_threads() promised. oneDNN
// divides a kernel's work by that promise, and would leave the missing threads' shares undone. So
// for the length of a call, the promise is lowered to what is sure to be kept.
#pragma once

typedef struct {
    int wanted; // whether or not this call gets them all
    int host_threads, host_is_dynamic;
} Team;

// `threads` may be 0 for the default: the host's OpenMP setting if it has made one, else one thread
// for each core that the affinity and the cgroups allow. Call it before arming the call's trap.
Team team_open(int threads);
// Gives the calling thread the host's settings back.
void team_close(const Team *team);

// Those that the process might use when it was loaded, which libgomp goes by ever after.
int cores_at_load(void);
// The cores' worth of time, rounded up, that a process's cgroup and all its ancestors allow, in
// either version of cgroups. INT_MAX if there is no limit, or none can be read. `process` is a
// folder such as "/proc/self".
int cgroup_cores(const char *process);
