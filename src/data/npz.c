#include "data/npz.h"

#include <inttypes.h>
#include <zip.h>

#include "base/limits.h"
#include "data/npy.h"

enum { PIECE_SIZE = 1 << 20 };

// Everything of libzip's that is open, for the arena to close.
typedef struct {
    zip_error_t error;
    zip_source_t *source;
    zip_t *zip;
    zip_file_t *member;
} Archive;

static void close_archive(void *resource) {
    Archive *archive = resource;
    if (archive->member)
        zip_fclose(archive->member);
    if (archive->zip)
        zip_discard(archive->zip);
    zip_source_free(archive->source);
    zip_error_fini(&archive->error);
}

static _Noreturn void fail_zip(zip_error_t *error, const char *context) {
    if (zip_error_code_zip(error) == ZIP_ER_MEMORY)
        fail_no_memory();
    fail("%s: %s", context, zip_error_strerror(error));
}

static Archive *open_archive(Arena *arena, Bytes bytes, int flags) {
    Archive *archive = NEW(arena, Archive);
    zip_error_init(&archive->error);
    arena_defer(arena, close_archive, archive);
    archive->source = zip_source_buffer_create(bytes.data, bytes.size, 0, &archive->error);
    if (archive->source)
        archive->zip = zip_open_from_source(archive->source, flags, &archive->error);
    if (!archive->zip)
        fail_zip(&archive->error, "a truncated or damaged .npz file");
    zip_source_keep(archive->source); // the archive took the first reference
    return archive;
}

bool is_npz(Bytes file) {
    return file.size >= 4 &&
           (memcmp(file.data, "PK\3\4", 4) == 0 || memcmp(file.data, "PK\5\6", 4) == 0);
}

static zip_stat_t describe_member(const Archive *archive, zip_uint64_t index) {
    zip_stat_t member;
    if (zip_stat_index(archive->zip, index, 0, &member) != 0)
        fail_zip(zip_get_error(archive->zip), "a damaged .npz file");
    return member;
}

static void check_members(const Archive *archive, zip_uint64_t count) {
    uint64_t allowance = GIB(MAX_UNPACKED_GIB);
    for (zip_uint64_t i = 0; i < count; i++) {
        zip_stat_t member = describe_member(archive, i);
        if (path_has_suffix(member.name, "data.pkl"))
            fail("it is a pickle from torch.save; save the tensors with numpy.savez");
        if (member.size > allowance)
            fail_as(STATUS_UNSUPPORTED, "it unpacks to more than %d GiB", MAX_UNPACKED_GIB);
        allowance -= member.size;
    }
}

static Bytes unpack_member(Arena *arena, Archive *archive, const zip_stat_t *member) {
    archive->member = zip_fopen_index(archive->zip, member->index, 0);
    if (!archive->member)
        fail_zip(zip_get_error(archive->zip), "cannot unpack");
    // Asking for a byte too many reaches the end, where libzip checks the CRC.
    size_t room = member->size + 1, size = 0;
    uint8_t *data = arena_buffer(arena, room, 1);
    for (zip_int64_t got = 1; got > 0 && size < room; size += (size_t)got) {
        got = zip_fread(archive->member, data + size, MIN(room - size, (size_t)PIECE_SIZE));
        if (got < 0)
            fail_zip(zip_file_get_error(archive->member), "it is damaged");
    }
    if (size != member->size)
        fail("it is damaged: it is not the %" PRIu64 " bytes that it claims", member->size);
    zip_fclose(archive->member);
    archive->member = NULL;
    return (Bytes){data, size};
}

NamedTensors npz_read(Arena *arena, const InputFile *file) {
    Arena *scratch = scratch_arena();
    Archive *archive = open_archive(scratch, file->bytes, ZIP_RDONLY);
    zip_uint64_t count = (zip_uint64_t)zip_get_num_entries(archive->zip, 0);
    check_members(archive, count);
    NamedTensors tensors = {0};
    for (zip_uint64_t i = 0; i < count; i++) {
        zip_stat_t member = describe_member(archive, i);
        if (path_has_suffix(member.name, "/")) // a folder's entry holds nothing
            continue;
        size_t suffix = path_has_suffix(member.name, ".npy") ? strlen(".npy") : 0;
        const char *name = arena_string(arena, member.name, strlen(member.name) - suffix);
        Subject subject;
        subject_open_named(&subject, "array", name);
        Tensor tensor = npy_decode(arena, unpack_member(arena, archive, &member));
        subject_close(&subject);
        PUSH(arena, tensors, (NamedTensor){name, tensor});
        input_file_evict(file, file->bytes.data, file->bytes.size);
    }
    arena_free(scratch);
    return tensors;
}

static void add_member(Arena *arena, Archive *archive, const NamedTensor *named) {
    enum { FIRST_DOS_DATE = 1 << 5 | 1 }; // 1 January 1980
    const char *name = arena_format(arena, "%s.npy", named->name);
    Npy npy = npy_encode(arena, named->name, &named->tensor);
    zip_buffer_fragment_t parts[] = {{(uint8_t *)npy.header.data, npy.header.size},
                                     {(uint8_t *)npy.data.data, npy.data.size}};
    zip_source_t *source =
        zip_source_buffer_fragment(archive->zip, parts, npy.data.size ? 2 : 1, 0);
    zip_int64_t index = source ? zip_file_add(archive->zip, name, source, ZIP_FL_OVERWRITE) : -1;
    if (index < 0)
        zip_source_free(source);
    if (index < 0 ||
        zip_set_file_compression(archive->zip, (zip_uint64_t)index, ZIP_CM_STORE, 0) != 0 ||
        zip_file_set_dostime(archive->zip, (zip_uint64_t)index, 0, FIRST_DOS_DATE, 0) != 0)
        fail_zip(zip_get_error(archive->zip), "cannot make the archive");
}

// libzip seeks as it writes, so it builds the archive in memory.
void npz_write(OutputFile *file, const NamedTensor *tensors, size_t count) {
    if (count == 0)
        fail("there is no tensor to write");
    Arena *scratch = scratch_arena();
    Archive *archive = open_archive(scratch, (Bytes){0}, ZIP_TRUNCATE);
    for (size_t i = 0; i < count; i++)
        add_member(scratch, archive, &tensors[i]);
    if (zip_close(archive->zip) != 0)
        fail_zip(zip_get_error(archive->zip), "cannot make the archive");
    archive->zip = NULL;

    void *piece = arena_buffer(scratch, PIECE_SIZE, 1);
    zip_int64_t got = zip_source_open(archive->source);
    while (got >= 0 && (got = zip_source_read(archive->source, piece, PIECE_SIZE)) > 0)
        output_file_write(file, piece, (size_t)got);
    if (got < 0)
        fail_zip(zip_source_error(archive->source), "cannot make the archive");
    arena_free(scratch);
}
