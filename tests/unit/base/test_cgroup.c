#define _XOPEN_SOURCE 700 // NOLINT(bugprone-reserved-identifier): for nftw

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/team.h"
#include "support.h"

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_tree(void *path) {
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

// It stands for the process's folder, and holds the mounts too.
static void enter_empty_folder(Arena *arena) {
    const char *temporary = getenv("TMPDIR");
    char *path = arena_format(arena, "%s/ampc-test-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(path) || chdir(path) != 0)
        fail_errno("cannot enter %s", path);
    arena_defer(arena, remove_tree, path);
}

static void put(Arena *arena, const char *path, const char *text) {
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        mkdir(arena_string(arena, path, (size_t)(slash - path)), 0700);
    FILE *file = fopen(path, "w");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

TEST(cgroup, the_tightest_ancestor_binds_in_version_2) {
    enter_empty_folder(arena);
    cr_assert_eq(cgroup_cores("."), INT_MAX);
    put(arena, "mountinfo",
        "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "30 22 0:26 / my\\040groups rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    put(arena, "cgroup", "0::/pod/box:1\n");
    put(arena, "my groups/pod/box:1/cpu.max", "max 100000\n");
    put(arena, "my groups/other/cpu.max", "100000 100000\n");
    put(arena, "cpu.max", "100000 100000\n");
    cr_assert_eq(cgroup_cores("."), INT_MAX);
    put(arena, "my groups/pod/box:1/cpu.max", "300000 50000\n");
    cr_assert_eq(cgroup_cores("."), 6);
    put(arena, "my groups/pod/cpu.max", "250000 100000\n");
    cr_assert_eq(cgroup_cores("."), 3);
    put(arena, "my groups/cpu.max", "1000 100000\n");
    cr_assert_eq(cgroup_cores("."), 1);
}

TEST(cgroup, a_container_sees_its_own_group_at_the_mount_in_version_1) {
    enter_empty_folder(arena);
    put(arena, "mountinfo",
        "31 22 0:27 /docker/a set ro - cgroup cgroup rw,cpuset\n"
        "32 22 0:28 /docker/a cpu ro master:9 - cgroup cgroup rw,cpuacct,cpu\n");
    put(arena, "cgroup", "5:cpuset:/docker/a\n4:cpuacct,cpu:/docker/a/job\n0::/\n");
    put(arena, "cpu/cpu.cfs_quota_us", "400000\n");
    put(arena, "cpu/cpu.cfs_period_us", "100000\n");
    put(arena, "cpu/job/cpu.cfs_quota_us", "-1\n");
    put(arena, "cpu/job/cpu.cfs_period_us", "100000\n");
    cr_assert_eq(cgroup_cores("."), 4);
    put(arena, "cpu/job/cpu.cfs_quota_us", "200000\n");
    cr_assert_eq(cgroup_cores("."), 2);
    put(arena, "cgroup", "4:cpuacct,cpu:/docker/another\n");
    cr_assert_eq(cgroup_cores("."), INT_MAX);
}

TEST(cgroup, damaged_files_set_no_limit) {
    enter_empty_folder(arena);
    put(arena, "mountinfo", " - cgroup2 \n - cgroup cpu\n1 2 3 / m\\9 rw - cgroup2 none rw\n");
    put(arena, "cgroup", "\n0\n0::/\n");
    const char *const texts[] = {"", "5", "5 0\n", "-5 -5\n", "many few\n"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        put(arena, "m\\9/cpu.max", texts[i]);
        cr_assert_eq(cgroup_cores("."), INT_MAX);
    }
}
