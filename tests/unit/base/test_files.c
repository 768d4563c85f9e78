#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/claims.h"
#include "base/input_file.h"
#include "base/output_file.h"
#include "support.h"

static int entries_here(void) {
    DIR *folder = opendir(".");
    if (!folder)
        fail_errno("cannot list the folder");
    int count = 0;
    for (const struct dirent *entry = NULL; (entry = readdir(folder));)
        count += !same(entry->d_name, ".") && !same(entry->d_name, "..");
    closedir(folder);
    return count;
}

static void remove_folder(void *path) {
    (void)remove("out");
    (void)remove(path);
}

// Each test is a process of its own, and works on the file "out" in an empty folder.
static void enter_empty_folder(Arena *arena) {
    const char *temporary = getenv("TMPDIR");
    char *path = arena_format(arena, "%s/ampc-test-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(path) || chdir(path) != 0)
        fail_errno("cannot enter %s", path);
    arena_defer(arena, remove_folder, path);
}

static OutputFile *start_file(Arena *arena, const char *path, const char *text) {
    OutputFile *file = output_file_open(arena, path);
    output_file_write(file, text, strlen(text));
    return file;
}

static const char *text_of(Arena *arena, const InputFile *file) {
    return arena_string(arena, (const char *)file->bytes.data, file->bytes.size);
}

static void assert_only_file_holds(Arena *arena, const char *text) {
    cr_assert(same(text_of(arena, input_file_open(arena, "out")), text));
    cr_assert_eq(entries_here(), 1);
}

TEST(files, appear_whole_when_committed) {
    enter_empty_folder(arena);
    OutputFile *file = output_file_open(arena, "out");
    Text written = text_new(arena);
    const int sizes[] = {0, 1, 65534, 1, 1, 65536, 3, 200000, 40000, 40000};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        text_add(&written, "%.*zu", sizes[i], i);
        output_file_write(file, written.chars + written.length - sizes[i], (size_t)sizes[i]);
    }
    output_file_flush(file);
    cr_assert_neq(access("out", F_OK), 0);
    output_file_commit(file);
    assert_only_file_holds(arena, written.chars);
}

TEST(files, survive_a_failure_of_their_writer) {
    enter_empty_folder(arena);
    output_file_commit(start_file(arena, "out", "old"));
    ASSERT_FAILS("stop", output_file_flush(start_file(scratch_arena(), "out", "new")),
                 fail("stop"));
    assert_only_file_holds(arena, "old");
}

TEST(files, survive_running_out_of_room) {
    enter_empty_folder(arena);
    output_file_commit(start_file(arena, "out", "old"));
    struct rlimit usual = {0};
    cr_assert_eq(getrlimit(RLIMIT_FSIZE, &usual), 0);
    (void)signal(SIGXFSZ, SIG_IGN);
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, usual.rlim_max}), 0);
    OutputFile *file = start_file(arena, "out", arena_format(arena, "%100000s", ""));
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &usual), 0);
    ASSERT_FAILS("cannot write out: File too large", output_file_commit(file));
    cr_assert_eq(last_failure.status, STATUS_IO);
    assert_only_file_holds(arena, "old");
}

TEST(files, leave_nothing_when_they_cannot_take_their_place) {
    enter_empty_folder(arena);
    ASSERT_FAILS("cannot write none/out: No such file", output_file_open(arena, "none/out"));
    Arena *writer = arena_new(arena);
    OutputFile *file = start_file(writer, "out", "new");
    cr_assert_eq(mkdir("out", 0700), 0);
    ASSERT_FAILS("cannot write out: Is a directory", output_file_commit(file));
    ASSERT_FAILS("cannot write out: Is a directory", output_file_open(writer, "out"));
    arena_free(writer);
    cr_assert_eq(entries_here(), 1);
}

TEST(files, keep_their_mode_and_their_readers_when_replaced) {
    enter_empty_folder(arena);
    output_file_commit(start_file(arena, "out", "old"));
    cr_assert_eq(chmod("out", 0640), 0);
    const InputFile *old = input_file_open(arena, "out");
    output_file_commit(start_file(arena, "out", "newer"));
    input_file_evict(old, old->bytes.data, old->bytes.size);
    cr_assert_str_eq(text_of(arena, old), "old");
    assert_only_file_holds(arena, "newer");
    struct stat status = {0};
    cr_assert_eq(stat("out", &status), 0);
    cr_assert_eq(status.st_mode & 0777, 0640);
}

TEST(files, never_get_the_messages_for_a_closed_stream) {
    enter_empty_folder(arena);
    int saved = dup(STDERR_FILENO);
    close(STDERR_FILENO);
    OutputFile *file = start_file(arena, "out", "new");
    ssize_t written = write(STDERR_FILENO, "message", strlen("message"));
    dup2(saved, STDERR_FILENO);
    cr_assert_eq(written, -1);
    output_file_commit(file);
    assert_only_file_holds(arena, "new");
}

TEST(files, are_claimed_until_they_are_deleted) {
    enter_empty_folder(arena);
    output_file_commit(start_file(arena, "out", "old"));
    Claims *claims = NEW(arena, Claims);
    claims->arena = arena;
    claim_input(claims, ROLE_OTHER, "is the input", "out");
    output_file_commit(start_file(arena, "out", "another file at the same path"));
    ASSERT_FAILS("it would replace ./out, which is the input",
                 claim_output(claims, ROLE_OTHER, "it", "./out"));
    cr_assert_eq(remove("out"), 0);
    claim_output(claims, ROLE_OTHER, "it", "./out");
}

TEST(files, may_be_pipes) {
    int ends[2] = {0};
    cr_assert_eq(pipe(ends), 0);
    const char *text = arena_format(arena, "%3000s", "end");
    output_file_commit(start_file(arena, arena_format(arena, "/dev/fd/%d", ends[1]), text));
    close(ends[1]);
    const InputFile *file = input_file_open(arena, arena_format(arena, "/dev/fd/%d", ends[0]));
    cr_assert_not(file->is_mapped);
    cr_assert(same(text_of(arena, file), text));
}

// As in `-o /dev/stdout >> out`.
TEST(files, may_be_descriptors_that_lead_to_a_plain_file) {
    enter_empty_folder(arena);
    output_file_commit(start_file(arena, "out", "old "));
    int descriptor = open("out", O_WRONLY | O_APPEND);
    output_file_commit(start_file(arena, arena_format(arena, "/dev/fd/%d", descriptor), "new"));
    assert_only_file_holds(arena, "old new");
}

TEST(files, say_why_they_cannot_be_read) {
    enter_empty_folder(arena);
    ASSERT_FAILS("cannot open: No such file", input_file_open(arena, "out"));
    ASSERT_FAILS("cannot read: Is a directory", input_file_open(arena, "."));
    output_file_commit(start_file(arena, "out", ""));
    assert_only_file_holds(arena, "");
}

TEST(files, have_paths_that_come_apart) {
    cr_assert_str_eq(path_folder(arena, "/a/b.onnx"), "/a/");
    cr_assert_str_eq(path_folder(arena, "b.onnx"), "");
    cr_assert_str_eq(path_basename("/a/b.onnx"), "b.onnx");
    cr_assert(path_has_suffix("a.NPZ", ".npz") && !path_has_suffix("z", ".npz"));
    enter_empty_folder(arena);
    cr_assert_not(paths_are_one_file("out", "out"));
    output_file_commit(start_file(arena, "out", ""));
    cr_assert(paths_are_one_file("out", "./out") && !paths_are_one_file("out", "."));
}
