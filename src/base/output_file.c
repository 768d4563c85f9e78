#include "base/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hub_cache.h"
#include "base/path.h"

enum { BUFFER_SIZE = 1 << 16, NAME_ATTEMPTS = 1 << 20 };

// The C library offers this flag's usual name only along with all GNU extensions.
#ifndef O_TMPFILE
#define O_TMPFILE __O_TMPFILE
#endif

struct OutputFile {
    Arena *arena;
    const char *path;        // for messages
    const char *target;      // null if it is written in place
    const char *hidden_path; // set while the data has a name of its own
    struct stat old;         // whose mode and owners it takes; zeroed if there are none
    char *memory;            // where the next bytes go, if not to a descriptor
    int descriptor, error;
    Arena *buffer_arena;
    char *buffer;
    size_t buffered;
};

// ---- Paths

static bool is_descriptor(Arena *arena, const char *path) {
    return path_names_a_descriptor(path) || path_names_a_descriptor(path_absolute(arena, path));
}

const char *output_path_target(Arena *arena, const char *path) {
    const char *target = path;
    for (int links = 0; links < MAX_LINKS; links++) {
        const char *next = path_follow(arena, target);
        if (!next || is_descriptor(arena, target))
            break;
        if (hub_cache_is_blob(arena, next))
            return path;
        target = next;
    }
    return target;
}

// A descriptor's path is a link that must not be followed, even when it leads to a plain file.
bool output_path_is_direct(const char *path) {
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return true;
    Arena *scratch = scratch_arena();
    bool is_direct = is_descriptor(scratch, output_path_target(scratch, path));
    arena_free(scratch);
    return is_direct;
}

// Null if the path is written in place. stat() refuses the links that the system would not follow:
// loops, and those that another user has planted in /tmp.
static const char *checked_target(Arena *arena, const char *path, struct stat *old) {
    if (output_path_is_direct(path))
        return NULL;
    if (stat(path, old) != 0 && errno != ENOENT)
        fail_errno("cannot write %s", path);
    const char *target = output_path_target(arena, path);
    if (hub_cache_is_blob(arena, target))
        fail("cannot write %s: it is a blob of a Hugging Face cache, which other models may share",
             path);
    return target;
}

// A file that got the number of a closed stderr would get the process's messages too. So such
// numbers are taken for good, by a folder, which can be neither read nor written.
static int open_for_writing(const char *path, int flags, mode_t mode) {
    for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++)
        if (fcntl(standard, F_GETFD) < 0)
            (void)open("/", O_RDONLY | O_CLOEXEC);
    return open(path, O_WRONLY | O_CLOEXEC | flags, mode);
}

void output_path_try(const char *path) {
    Arena *scratch = scratch_arena();
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISFIFO(status.st_mode)) // whose reader would see an end
        output_file_open(scratch, path);
    arena_free(scratch);
}

// ---- Opening

static void discard(void *resource) {
    const OutputFile *file = resource;
    if (file->descriptor >= 0)
        close(file->descriptor);
    if (file->hidden_path)
        unlink(file->hidden_path);
}

static OutputFile *file_new(Arena *arena, const char *path) {
    OutputFile *file = NEW(arena, OutputFile);
    *file = (OutputFile){arena, arena_format(arena, "%s", path), .descriptor = -1};
    arena_defer(arena, discard, file);
    file->buffer_arena = arena_new(arena);
    file->buffer = arena_buffer(file->buffer_arena, BUFFER_SIZE, 1);
    return file;
}

static void open_in_place(OutputFile *file, int flags) {
    file->descriptor = open_for_writing(file->path, O_APPEND | flags, 0666);
    if (file->descriptor < 0)
        fail_errno("cannot write %s", file->path);
}

int output_path_append(Arena *arena, const char *path) {
    OutputFile *file = file_new(arena, path);
    const char *target = checked_target(arena, path, &file->old);
    if (target && path_follow(arena, target) && unlink(target) != 0) // it is a link to a blob
        fail_errno("cannot write %s", path);
    open_in_place(file, target ? O_CREAT : 0);
    return file->descriptor;
}

// Until it has the old file's owners and mode, nobody else may open it.
static mode_t first_mode(const OutputFile *file) {
    return file->old.st_mode ? 0600 : 0666;
}

// Creates the file under a hidden name or, if it is open already, gives it one.
static void take_hidden_name(OutputFile *file) {
    static atomic_uint names_taken;
    const char *folder = path_folder(file->arena, file->target);
    const char *self = arena_format(file->arena, "/proc/self/fd/%d", file->descriptor);
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        const char *name =
            arena_format(file->arena, "%s.ampc-%d-%u", folder, getpid(), names_taken++);
        bool taken;
        if (file->descriptor >= 0) {
            taken = linkat(AT_FDCWD, self, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
        } else {
            file->descriptor = open_for_writing(name, O_CREAT | O_EXCL, first_mode(file));
            taken = file->descriptor >= 0;
        }
        if (taken) {
            file->hidden_path = name;
            return;
        }
        if (errno != EEXIST)
            break;
    }
    fail_errno("cannot write %s", file->path);
}

// Where the group cannot be kept, its rights must not pass to another one. Some file systems have
// neither owners nor modes, so nothing here is an error.
static void inherit(int descriptor, const struct stat *old) {
    mode_t mode = old->st_mode & 0777;
    if (fchown(descriptor, (uid_t)-1, old->st_gid) != 0)
        mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3;
    fchmod(descriptor, mode);
    (void)!fchown(descriptor, old->st_uid, (gid_t)-1);
}

static const char *target_folder(const OutputFile *file) {
    return arena_format(file->arena, "%s.", path_folder(file->arena, file->target));
}

OutputFile *output_file_open_with(Arena *arena, const char *path, const OutputFile *main) {
    OutputFile *file = file_new(arena, path);
    file->target = checked_target(arena, file->path, &file->old);
    if (!file->target) {
        open_in_place(file, 0);
        return file;
    }
    if (main && main->old.st_mode) {
        mode_t own = file->old.st_mode;
        file->old = main->old;
        if (own)
            file->old.st_mode &= own;
    }
    // An unnamed file leaves nothing behind even when the process is killed.
    if (access("/proc/self/fd", X_OK) == 0)
        file->descriptor = open_for_writing(target_folder(file), O_TMPFILE, first_mode(file));
    if (file->descriptor < 0)
        take_hidden_name(file);
    if (file->old.st_mode)
        inherit(file->descriptor, &file->old);
    return file;
}

OutputFile *output_file_open(Arena *arena, const char *path) {
    return output_file_open_with(arena, path, NULL);
}

OutputFile *output_file_in_memory(Arena *arena, void *memory) {
    OutputFile *file = file_new(arena, "memory");
    file->memory = memory;
    return file;
}

// ---- Writing

static void write_through(OutputFile *file, const char *data, size_t size) {
    if (file->memory) {
        memcpy(file->memory, data, size);
        file->memory += size;
        return;
    }
    while (size > 0 && !file->error) {
        ssize_t written = write(file->descriptor, data, size);
        if (written >= 0) {
            data += written;
            size -= (size_t)written;
        } else if (errno != EINTR) {
            file->error = errno;
        }
    }
}

static void drain(OutputFile *file) {
    write_through(file, file->buffer, file->buffered);
    file->buffered = 0;
}

void output_file_write(OutputFile *file, const void *data, size_t size) {
    if (size > BUFFER_SIZE - file->buffered)
        drain(file);
    if (size >= BUFFER_SIZE) {
        write_through(file, data, size);
    } else if (size > 0) {
        memcpy(file->buffer + file->buffered, data, size);
        file->buffered += size;
    }
}

void output_file_flush(OutputFile *file) {
    drain(file);
    if (file->error) {
        errno = file->error;
        fail_errno("cannot write %s", file->path);
    }
}

void output_file_close(OutputFile *file) {
    if (file->descriptor < 0)
        return;
    output_file_flush(file);
    if (file->target && !file->hidden_path)
        take_hidden_name(file);
    arena_free(file->buffer_arena);
    int descriptor = file->descriptor;
    file->descriptor = -1;
    if (close(descriptor) != 0)
        fail_errno("cannot write %s", file->path);
}

// ---- Committing

void output_file_commit(OutputFile *file) {
    output_file_close(file);
    if (file->target && rename(file->hidden_path, file->target) != 0)
        fail_errno("cannot write %s", file->path);
    file->hidden_path = NULL;
}

void output_file_commit_durably(OutputFile *file) {
    output_file_flush(file);
    if (file->target && fsync(file->descriptor) != 0 && errno != EINVAL)
        fail_errno("cannot write %s", file->path);
    output_file_commit(file);
    if (!file->target)
        return;
    // The new name is a change to the folder. One that may not be listed cannot be synced.
    file->descriptor = open(target_folder(file), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (file->descriptor < 0 ? errno != EACCES : fsync(file->descriptor) != 0 && errno != EINVAL)
        fail_errno("cannot write %s", file->path);
}

typedef struct {
    const char *path, *aside; // `aside` is null if there was no file
    bool must_return;
} OldFile;

static void remove_new(void *resource) {
    const OldFile *old = resource;
    if (old->must_return)
        unlink(old->path);
}

static void put_back(void *resource) {
    const OldFile *old = resource;
    if (old->must_return && old->aside)
        (void)rename(old->aside, old->path);
}

static void set_aside(Arena *arena, const OutputFile *file, OldFile *old) {
    old->path = file->target;
    arena_defer(arena, put_back, old);
    struct stat status;
    if (lstat(old->path, &status) == 0) {
        old->aside = arena_format(arena, "%sampc-%ju.old-%.200s", path_folder(arena, old->path),
                                  (uintmax_t)status.st_ino, path_basename(old->path));
        if (rename(old->path, old->aside) != 0)
            fail_errno("cannot replace %s", file->path);
    } else if (errno != ENOENT) {
        fail_errno("cannot replace %s", file->path);
    }
    old->must_return = true;
}

// Several files cannot be replaced in one step, so all the old ones leave before a new one comes.
// After a failure, the arena's cleanups take those steps back.
void output_files_commit(OutputFile *const *files, size_t count) {
    if (count == 1) {
        output_file_commit(files[0]);
        return;
    }
    Arena *scratch = scratch_arena();
    OldFile *old = NEW_ARRAY(scratch, OldFile, count);
    for (size_t i = 0; i < count; i++)
        output_file_close(files[i]);
    for (size_t i = 0; i < count; i++)
        if (files[i]->target)
            set_aside(scratch, files[i], &old[i]);
    for (size_t i = count; i-- > 0;) {
        arena_defer(scratch, remove_new, &old[i]);
        output_file_commit(files[i]);
    }
    for (size_t i = 0; i < count; i++) {
        if (old[i].aside)
            unlink(old[i].aside);
        old[i].must_return = false;
    }
    arena_free(scratch);
}
