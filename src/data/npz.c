#include "data/npz.h"

#include <inttypes.h>
#include <zip.h>

#include "base/limits.h"
#include "data/npy.h"

enum { PIECE_SIZE = 1 << 20 };

// Everything of libzip's that is open, for the arena to close.
typedef struct Archive {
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

Npz npz_open(Arena *arena, const InputFile *file) {
    Npz npz = {open_archive(arena, file->bytes, ZIP_RDONLY), file};
    zip_uint64_t count = (zip_uint64_t)zip_get_num_entries(npz.archive->zip, 0);
    for (zip_uint64_t i = 0; i < count; i++) {
        const char *name = describe_member(npz.archive, i).name;
        if (path_has_suffix(name, "data.pkl"))
            fail("it is a pickle from torch.save; save the tensors with numpy.savez");
        if (path_has_suffix(name, "/")) // a folder's entry holds nothing
            continue;
        size_t suffix = path_has_suffix(name, ".npy") ? strlen(".npy") : 0;
        PUSH(arena, npz.names, arena_string(arena, name, strlen(name) - suffix));
        PUSH(arena, npz.members, i);
    }
    return npz;
}

static void check_unpacked_size(const Npz *npz, const bool *is_chosen) {
    uint64_t allowance = GIB(MAX_UNPACKED_GIB);
    for (size_t i = 0; i < npz->members.count; i++) {
        uint64_t size =
            is_chosen[i] ? describe_member(npz->archive, npz->members.items[i]).size : 0;
        if (size > allowance)
            fail_as(STATUS_UNSUPPORTED, "it unpacks to more than %d GiB", MAX_UNPACKED_GIB);
        allowance -= size;
    }
}

// The member's beginning, of at most `most` bytes.
static Bytes unpack(Arena *arena, Archive *archive, const zip_stat_t *member, size_t most) {
    archive->member = zip_fopen_index(archive->zip, member->index, 0);
    if (!archive->member)
        fail_zip(zip_get_error(archive->zip), "cannot unpack");
    // Asking for a byte too many reaches the end, where libzip checks the CRC.
    size_t room = MIN(member->size + 1, most), size = 0;
    uint8_t *data = arena_buffer(arena, room, 1);
    for (zip_int64_t got = 1; got > 0 && size < room; size += (size_t)got) {
        got = zip_fread(archive->member, data + size, MIN(room - size, (size_t)PIECE_SIZE));
        if (got < 0)
            fail_zip(zip_file_get_error(archive->member), "it is damaged");
    }
    if (size != MIN(member->size, most))
        fail("it is damaged: it is not the %" PRIu64 " bytes that it claims", member->size);
    zip_fclose(archive->member);
    archive->member = NULL;
    return (Bytes){data, size};
}

static Tensor describe_array(Archive *archive, const zip_stat_t *member) {
    enum { USUAL_HEADER_SIZE = 256 };
    Arena *scratch = scratch_arena();
    Bytes beginning = unpack(scratch, archive, member, USUAL_HEADER_SIZE);
    if (npy_header_size(beginning) > beginning.size)
        beginning = unpack(scratch, archive, member, npy_header_size(beginning));
    Tensor tensor = npy_describe(beginning);
    arena_free(scratch);
    return tensor;
}

NamedTensors npz_read(Arena *arena, const Npz *npz, const bool *is_chosen, bool with_elements) {
    check_unpacked_size(npz, is_chosen);
    NamedTensors tensors = {0};
    uint64_t resident = 0;
    for (size_t i = 0; i < npz->members.count; i++) {
        if (!is_chosen[i])
            continue;
        zip_stat_t member = describe_member(npz->archive, npz->members.items[i]);
        Subject subject;
        subject_open_named(&subject, "array", npz->names.items[i]);
        Tensor tensor = with_elements
                            ? npy_decode(arena, unpack(arena, npz->archive, &member, SIZE_MAX))
                            : describe_array(npz->archive, &member);
        subject_close(&subject);
        PUSH(arena, tensors, (NamedTensor){npz->names.items[i], tensor});
        if ((resident += member.comp_size) >= PIECE_SIZE) {
            input_file_evict(npz->file, npz->file->bytes.data, npz->file->bytes.size);
            resident = 0;
        }
    }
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
