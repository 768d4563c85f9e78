// The CPU limit of a container or a service.
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/team.h"
#include "base/text.h"

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return fopen(path, "re");
}

// The number at that place in the file's line, or 0.
static double number_in(const char *folder, const char *name, int place) {
    char line[64] = "";
    FILE *file = open_in(folder, name);
    if (!file)
        return 0;
    char *rest = fgets(line, sizeof line, file), *word = strsep(&rest, " ");
    fclose(file);
    word = place == 0 ? word : rest;
    return word ? (double)strtoll(word, NULL, 10) : 0;
}

// No limit is written as "max" in version 2, and as -1 in version 1.
static double own_limit(const char *folder, bool is_v2) {
    double quota = number_in(folder, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    double period = number_in(folder, is_v2 ? "cpu.max" : "cpu.cfs_period_us", is_v2);
    return quota > 0 && period > 0 ? quota / period : INT_MAX;
}

// `group` is empty or starts with a slash.
static double inherited_limit(const char *mount, const char *group, bool is_v2) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s", mount, group);
    double limit = own_limit(folder, is_v2);
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = 0;
        limit = fmin(limit, own_limit(folder, is_v2));
    }
    return limit;
}

static bool lists_cpu(char *list) {
    while (list)
        if (same(strsep(&list, ",\n"), "cpu"))
            return true;
    return false;
}

// The process's group, from a line such as "0::/a/b" in version 2 or "4:cpu,cpuacct:/a/b".
static const char *find_group(const char *process, bool is_v2, char line[PATH_MAX]) {
    FILE *file = open_in(process, "cgroup");
    if (!file)
        return NULL;
    const char *group = NULL;
    for (char *rest; !group && (rest = fgets(line, PATH_MAX, file));) {
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        if (rest && (is_v2 ? !*controllers : lists_cpu(controllers)))
            group = strsep(&rest, "\n");
    }
    fclose(file);
    return group;
}

// mountinfo writes spaces and backslashes in octal, as in \040.
static const char *unescape(char *path) {
    for (char *at = path; (at = strchr(at, '\\')) && strspn(at + 1, "01234567") >= 3; at++) {
        *at = (char)((at[1] - '0') * 64 + (at[2] - '0') * 8 + (at[3] - '0'));
        memmove(at + 1, at + 4, strlen(at + 4) + 1);
    }
    return path;
}

// A line reads "ID PARENT DEVICE ROOT MOUNT OPTIONS... - TYPE SOURCE OPTIONS". ROOT is the group
// that appears at MOUNT, which in a container is often the container's own.
static double limit_of_mount(const char *process, char *line) {
    bool is_v2 = strstr(line, " - cgroup2 ") != NULL;
    if (!is_v2 && !(strstr(line, " - cgroup ") && lists_cpu(strrchr(line, ' ') + 1)))
        return INT_MAX;
    for (int i = 0; i < 3; i++)
        strsep(&line, " ");
    char *root = strsep(&line, " "), *mount = strsep(&line, " "), buffer[PATH_MAX];
    const char *group = find_group(process, is_v2, buffer);
    if (!mount || !group)
        return INT_MAX;
    size_t shared = same(unescape(root), "/") ? 0 : strlen(root);
    if (strncmp(group, root, shared) != 0 || (group[shared] && group[shared] != '/'))
        return INT_MAX;
    return inherited_limit(unescape(mount), group + shared, is_v2);
}

int cgroup_cores(const char *process) {
    FILE *mounts = open_in(process, "mountinfo");
    if (!mounts)
        return INT_MAX;
    double limit = INT_MAX;
    for (char line[PATH_MAX]; fgets(line, sizeof line, mounts);)
        limit = fmin(limit, limit_of_mount(process, line));
    fclose(mounts);
    return (int)ceil(limit);
}
