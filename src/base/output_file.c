#include "base/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/input_file.h"

enum { BUFFER_SIZE = 1 << 16, NAME_ATTEMPTS = 1000 };

// The C library offers this flag's usual name only along with all GNU extensions.
#ifndef O_TMPFILE
#define O_TMPFILE __O_TMPFILE
#endif

struct OutputFile {
    Arena *arena;
    const char *path;
    const char *hidden_path; // set while the data has a name of its own
    char *memory;            // where the next bytes go, if not to a descriptor
    bool is_direct;
    int descriptor, error;
    size_t buffered;
    char buffer[BUFFER_SIZE];
};

static void discard(void *resource) {
    const OutputFile *file = resource;
    if (file->descriptor >= 0)
        close(file->descriptor);
    if (file->hidden_path)
        unlink(file->hidden_path);
}

// Creates the file under a hidden name or, if it is open already, gives it one.
static void take_hidden_name(OutputFile *file) {
    const char *folder = path_folder(file->arena, file->path);
    const char *self = arena_format(file->arena, "/proc/self/fd/%d", file->descriptor);
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        const char *name = arena_format(file->arena, "%s.ampc-%d-%d", folder, getpid(), attempt);
        bool taken;
        if (file->descriptor >= 0) {
            taken = linkat(AT_FDCWD, self, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
        } else {
            file->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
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

// A descriptor's path is a link that must not be replaced, even when it leads to a plain file.
bool output_path_is_direct(const char *path) {
    struct stat status;
    return (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) || path_names_a_descriptor(path);
}

OutputFile *output_file_open(Arena *arena, const char *path) {
    OutputFile *file = NEW(arena, OutputFile);
    file->arena = arena;
    file->path = arena_format(arena, "%s", path);
    file->descriptor = -1;
    arena_defer(arena, discard, file);

    if (output_path_is_direct(path)) {
        file->is_direct = true;
        file->descriptor = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
        if (file->descriptor < 0)
            fail_errno("cannot write %s", path);
        return file;
    }
    // An unnamed file leaves nothing behind even when the process is killed.
    const char *folder = arena_format(arena, "%s.", path_folder(arena, path));
    if (access("/proc/self/fd", X_OK) == 0)
        file->descriptor = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (file->descriptor < 0)
        take_hidden_name(file);
    struct stat old;
    if (stat(path, &old) == 0)
        fchmod(file->descriptor, old.st_mode & 0777);
    return file;
}

OutputFile *output_file_in_memory(Arena *arena, void *memory) {
    OutputFile *file = NEW(arena, OutputFile);
    file->memory = memory;
    return file;
}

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

void output_file_sync(OutputFile *file) {
    output_file_flush(file);
    if (!file->is_direct && fdatasync(file->descriptor) != 0 && errno != EINVAL)
        fail_errno("cannot write %s", file->path);
}

void output_file_commit(OutputFile *file) {
    output_file_flush(file);
    if (!file->is_direct && !file->hidden_path)
        take_hidden_name(file);
    int descriptor = file->descriptor;
    file->descriptor = -1;
    if (close(descriptor) != 0 || (!file->is_direct && rename(file->hidden_path, file->path) != 0))
        fail_errno("cannot write %s", file->path);
    file->hidden_path = NULL;
}
