#include "base/input_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sanitizer.h"

static void close_descriptor(void *descriptor) {
    close(*(int *)descriptor);
}

static size_t rest_of_page(size_t size) {
    return -size % (size_t)sysconf(_SC_PAGESIZE);
}

static void unmap(void *resource) {
    const InputFile *file = resource;
    ALLOW_MEMORY(file->bytes.data + file->bytes.size, rest_of_page(file->bytes.size));
    munmap((void *)file->bytes.data, file->bytes.size);
}

static Bytes read_stream(Arena *arena, int descriptor) {
    uint8_t *data = NULL;
    size_t size = 0, capacity = 0;
    Arena *holder = NULL; // one per growth, so that outgrown buffers are freed
    for (;;) {
        if (size == capacity) {
            Arena *outgrown = holder;
            holder = arena_new(arena);
            data = arena_grow(holder, data, &capacity, 1);
            arena_free(outgrown);
        }
        ssize_t got = read(descriptor, data + size, capacity - size);
        if (got == 0)
            return (Bytes){data, size};
        if (got > 0)
            size += (size_t)got;
        else if (errno != EINTR)
            fail_errno("cannot read");
    }
}

const InputFile *input_file_open(Arena *arena, const char *path) {
    InputFile *file = NEW(arena, InputFile);
    file->path = arena_format(arena, "%s", path);

    Arena *scratch = scratch_arena();
    int *descriptor = NEW(scratch, int);
    *descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (*descriptor < 0)
        fail_errno("cannot open");
    arena_defer(scratch, close_descriptor, descriptor);
    struct stat status;
    if (fstat(*descriptor, &status) != 0)
        fail_errno("cannot read");
    // A download may hold a link to /dev/zero, which never ends.
    if ((S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) &&
        !paths_are_one_file(path, "/dev/null"))
        fail("it is a device, not a file or a pipe");

    if (S_ISREG(status.st_mode) && status.st_size > 0) {
        void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, *descriptor, 0);
        if (data == MAP_FAILED)
            fail_errno("cannot map");
        file->bytes = (Bytes){data, (size_t)status.st_size};
        file->is_mapped = true;
        FORBID_MEMORY(file->bytes.data + file->bytes.size, rest_of_page(file->bytes.size));
        arena_defer(arena, unmap, file);
    } else {
        file->bytes = read_stream(arena, *descriptor);
    }
    arena_free(scratch);
    return file;
}

void input_file_evict(const InputFile *file, const void *start, size_t size) {
    // A fault maps a page's neighbours too, up to a huge page, so evict as generously.
    enum { WINDOW = 2 << 20 };
    if (!file || !file->is_mapped || size == 0)
        return;
    size_t offset = (size_t)((const uint8_t *)start - file->bytes.data);
    size_t begin = offset / WINDOW * WINDOW;
    size_t end = MIN((offset + size + WINDOW - 1) / WINDOW * WINDOW, file->bytes.size);
    madvise((void *)(file->bytes.data + begin), end - begin, MADV_DONTNEED);
}
