#include "data/stored.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

// What tells one file, and one state of it, from another.
typedef struct {
    int64_t inode, size, seconds, nanoseconds;
} Version;

struct StoredArray {
    const char *path;
    size_t offset;
    const int *descriptor; // null if it is opened for each read
    Version version;
};

static void close_descriptor(void *descriptor) {
    close(*(int *)descriptor);
}

static const int *open_file(Arena *arena, const char *path, Version *version) {
    int *descriptor = NEW(arena, int);
    *descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (*descriptor < 0)
        fail_errno("cannot open %s", path);
    arena_defer(arena, close_descriptor, descriptor);
    struct stat status;
    if (fstat(*descriptor, &status) != 0)
        fail_errno("cannot read %s", path);
    *version = (Version){(int64_t)status.st_ino, status.st_size, status.st_mtim.tv_sec,
                         status.st_mtim.tv_nsec};
    return descriptor;
}

const StoredArray *stored_array_new(Arena *arena, const NamedTensor *array, bool stays_open) {
    const InputFile *file = array->file;
    char absolute[PATH_MAX]; // the working folder may change
    if (!stays_open && !realpath(file->path, absolute))
        fail_errno("cannot open %s", file->path);
    StoredArray *stored = NEW(arena, StoredArray);
    stored->path = arena_format(arena, "%s", stays_open ? file->path : absolute);
    stored->offset = (size_t)((const uint8_t *)array->tensor.data - file->bytes.data);
    Arena *scratch = scratch_arena();
    const int *descriptor = open_file(stays_open ? arena : scratch, stored->path, &stored->version);
    stored->descriptor = stays_open ? descriptor : NULL;
    arena_free(scratch);
    return stored;
}

static _Noreturn void fail_changed(const StoredArray *array) {
    fail_as(STATUS_IO, "%s has changed since it was opened", array->path);
}

void stored_array_read(const StoredArray *array, size_t offset, size_t size, void *to) {
    Arena *scratch = array->descriptor ? NULL : scratch_arena();
    Version now = array->version;
    int descriptor =
        *(array->descriptor ? array->descriptor : open_file(scratch, array->path, &now));
    if (memcmp(&now, &array->version, sizeof now) != 0)
        fail_changed(array);
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(descriptor, (char *)to + done, size - done,
                            (off_t)(array->offset + offset + done));
        if (got == 0)
            fail_changed(array);
        if (got > 0)
            done += (size_t)got;
        else if (errno != EINTR)
            fail_errno("cannot read %s", array->path);
    }
    arena_free(scratch);
}
