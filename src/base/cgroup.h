// The CPU limit of a container or a service.
#pragma once

// The cores' worth of time, rounded up, that a process's cgroup and all its ancestors allow, in
// either version of cgroups. INT_MAX if there is no limit, or none can be read. `process` is a
// folder such as "/proc/self".
int cgroup_cores(const char *process);
