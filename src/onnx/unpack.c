// protobuf-c copies every bytes field, stops at 2 GiB, recurses without limit and can spend
// hundreds of bytes on a field of two. So it parses a skeleton: a checked copy of the file with a
// Payload struct in the place of each tensor's data, and with lists of numbers packed.
#include "onnx/unpack.h"

#include "base/limits.h"
#include "onnx/wire.h"

enum {
    LENGTH_SIZE = 5, // lengths are padded to this, so that they can be filled in afterwards
    EVICT_EVERY = 4 << 20,
};

static const struct {
    uint32_t number;
    WireType element; // how a number of the list is encoded when it stands alone
} PAYLOAD_FIELDS[] = {
    {4, WIRE_FIXED32},   // float_data
    {5, WIRE_VARINT},    // int32_data
    {7, WIRE_VARINT},    // int64_data
    {9, WIRE_DELIMITED}, // raw_data
    {10, WIRE_FIXED64},  // double_data
    {11, WIRE_VARINT},   // uint64_data
};

typedef VEC(uint8_t) ByteList;

typedef struct {
    Arena *arena, *scratch;
    const InputFile *file;
    const char *what;
    ByteList skeleton;
    size_t allowance; // the memory that the rest of the fields may take
    const uint8_t *resident_from;
} Scanner;

// A payload may come in many pieces.
typedef struct {
    Payload payload;
    ByteList joined;
} Pieces;

static void append(Arena *arena, ByteList *list, Bytes bytes) {
    while (list->capacity - list->count < bytes.size)
        list->items = arena_grow(arena, list->items, &list->capacity, 1);
    if (bytes.size > 0)
        memcpy(list->items + list->count, bytes.data, bytes.size);
    list->count += bytes.size;
}

static void emit(Scanner *scanner, const void *data, size_t size) {
    if (size > LARGEST_MESSAGE - scanner->skeleton.count)
        fail_as(STATUS_UNSUPPORTED, "it is over 2 GB even without its tensors' data");
    append(scanner->scratch, &scanner->skeleton, (Bytes){data, size});
}

static void charge(Scanner *scanner, size_t cost) {
    if (cost > scanner->allowance)
        fail_as(STATUS_UNSUPPORTED,
                "it has too many tiny protobuf fields: they count as over %d MiB plus %d times "
                "their size",
                MAX_PARSED_MIB, MAX_PARSED_RATIO);
    scanner->allowance -= cost;
}

// The memory for one more field in a message, besides its value. Those that are no part of the
// graph are charged generously, since real files have few tiny ones.
static size_t cost_of(const ProtobufCFieldDescriptor *declared) {
    return !declared ? 256 : declared->type == PROTOBUF_C_TYPE_BYTES ? 128 : 64;
}

static void put_padded_varint(uint8_t *to, size_t value) {
    for (int i = 0; i < LENGTH_SIZE; i++, value >>= 7)
        to[i] = (uint8_t)((value & 0x7f) | (i + 1 < LENGTH_SIZE ? 0x80 : 0));
}

// Starts a delimited field, and returns where its value begins.
static size_t open_field(Scanner *scanner, uint32_t number) {
    uint8_t header[2 * LENGTH_SIZE] = {0};
    put_padded_varint(header, number << 3 | WIRE_DELIMITED);
    emit(scanner, header, sizeof header);
    return scanner->skeleton.count;
}

static void close_field(Scanner *scanner, size_t begin) {
    ByteList *skeleton = &scanner->skeleton;
    put_padded_varint(skeleton->items + begin - LENGTH_SIZE, skeleton->count - begin);
}

static _Noreturn void reject(const Scanner *scanner, const uint8_t *where, const char *problem) {
    fail("not %s, or a damaged one: the field at byte %td %s", scanner->what,
         where - scanner->file->bytes.data, problem);
}

static WireField next_field(const Scanner *scanner, Bytes *rest, int depth) {
    const uint8_t *start = rest->data;
    WireField field = {0};
    WireStatus status = wire_field(rest, &field);
    if (status == WIRE_CUT_SHORT && depth == 0)
        fail("truncated, or not %s: it ends after %zu bytes, in the middle of a field",
             scanner->what, scanner->file->bytes.size);
    if (status != WIRE_OK)
        reject(scanner, start, "is malformed");
    return field;
}

static bool encoding_fits(const ProtobufCFieldDescriptor *declared, WireType type) {
    bool is_packed_list = declared->label == PROTOBUF_C_LABEL_REPEATED && type == WIRE_DELIMITED;
    switch (declared->type) {
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_INT64:
        return type == WIRE_VARINT || is_packed_list;
    case PROTOBUF_C_TYPE_FLOAT:
        return type == WIRE_FIXED32 || is_packed_list;
    default:
        return type == WIRE_DELIMITED;
    }
}

// Whether the field was a piece of one of a tensor's payloads.
static bool collect_piece(Scanner *scanner, Pieces *all, WireField field) {
    for (size_t i = 0; i < COUNT_OF(PAYLOAD_FIELDS); i++) {
        WireType element = PAYLOAD_FIELDS[i].element;
        if (field.number != PAYLOAD_FIELDS[i].number ||
            (field.type != WIRE_DELIMITED && field.type != element))
            continue;
        Pieces *pieces = &all[i];
        // Lists add up, while a later raw_data replaces an earlier one.
        if (pieces->payload.bytes.size == 0 || element == WIRE_DELIMITED) {
            pieces->payload = (Payload){field.value, scanner->file};
            return true;
        }
        if (pieces->payload.file)
            append(scanner->arena, &pieces->joined, pieces->payload.bytes);
        append(scanner->arena, &pieces->joined, field.value);
        pieces->payload = (Payload){{pieces->joined.items, pieces->joined.count}, NULL};
        return true;
    }
    return false;
}

static void emit_payloads(Scanner *scanner, const Pieces *all) {
    for (size_t i = 0; i < COUNT_OF(PAYLOAD_FIELDS); i++)
        if (all[i].payload.bytes.data) {
            size_t begin = open_field(scanner, PAYLOAD_FIELDS[i].number);
            emit(scanner, &all[i].payload, sizeof(Payload));
            close_field(scanner, begin);
        }
}

static void evict_behind(Scanner *scanner, const uint8_t *position) {
    if (position - scanner->resident_from < EVICT_EVERY)
        return;
    input_file_evict(scanner->file, scanner->resident_from,
                     (size_t)(position - scanner->resident_from));
    scanner->resident_from = position;
}

// ONNX makes each number of a list a field, and a forest of decision trees has millions. This joins
// the first to those that follow it.
static void pack_numbers(Scanner *scanner, WireField first, Bytes *rest) {
    size_t begin = open_field(scanner, first.number);
    WireField next = first;
    Bytes after = *rest;
    do {
        emit(scanner, next.value.data, next.value.size);
        *rest = after;
    } while (wire_field(&after, &next) == WIRE_OK && next.number == first.number &&
             next.type == first.type);
    close_field(scanner, begin);
}

static void scan(Scanner *scanner, Bytes rest, const ProtobufCMessageDescriptor *type, int depth) {
    charge(scanner, type->sizeof_message);
    if (depth > MAX_MESSAGE_NESTING)
        fail_as(STATUS_UNSUPPORTED, "its graphs or types are nested too deeply (over %d messages)",
                MAX_MESSAGE_NESTING);
    bool is_tensor = type == &ampc__tensor_proto__descriptor;
    Pieces pieces[COUNT_OF(PAYLOAD_FIELDS)] = {0};
    uint64_t seen = 0; // a bit for each declared field
    while (rest.size > 0) {
        const uint8_t *start = rest.data;
        evict_behind(scanner, start);
        WireField field = next_field(scanner, &rest, depth);
        if (is_tensor && collect_piece(scanner, pieces, field)) {
            charge(scanner, MAX_PARSED_RATIO * field.value.size); // data earns no allowance
            continue;
        }
        const ProtobufCFieldDescriptor *declared =
            protobuf_c_message_descriptor_get_field(type, field.number);
        if (declared && !encoding_fits(declared, field.type))
            reject(scanner, start, "has the wrong encoding");
        if (declared && declared->type == PROTOBUF_C_TYPE_STRING &&
            memchr(field.value.data, 0, field.value.size))
            reject(scanner, start, "has a zero byte in a name");
        uint64_t bit = declared ? (uint64_t)1 << (declared - type->fields) : 0;
        bool is_list = declared && declared->label == PROTOBUF_C_LABEL_REPEATED;
        bool is_duplicate = !is_list && (seen & bit);
        seen |= bit;
        if (!declared || is_list || is_duplicate) // any other has its place in the message
            charge(scanner, cost_of(declared));
        if (declared && declared->type == PROTOBUF_C_TYPE_MESSAGE) {
            // protobuf-c would merge the two, and lose their unknown fields.
            if (is_duplicate)
                reject(scanner, start, "appears a second time");
            size_t begin = open_field(scanner, field.number);
            scan(scanner, field.value, declared->descriptor, depth + 1);
            close_field(scanner, begin);
        } else if (is_list && field.type != WIRE_DELIMITED) {
            pack_numbers(scanner, field, &rest);
        } else {
            emit(scanner, start, (size_t)(rest.data - start));
        }
    }
    emit_payloads(scanner, pieces);
}

typedef struct {
    Arena *arena;
    bool ran_out;
} Memory;

static void *allocate(void *user, size_t size) {
    Memory *memory = user;
    void *block = arena_try_allocate(memory->arena, size);
    memory->ran_out |= !block;
    return block;
}

static void leave_to_arena(void *user, void *block) {
    (void)user;
    (void)block;
}

void *unpack_file(Arena *arena, const InputFile *file, const ProtobufCMessageDescriptor *type,
                  const char *what) {
    Scanner scanner = {arena, scratch_arena(), file, what, .resident_from = file->bytes.data};
    scanner.allowance = MIB(MAX_PARSED_MIB) + MAX_PARSED_RATIO * file->bytes.size;
    scan(&scanner, file->bytes, type, 0);
    input_file_evict(file, file->bytes.data, file->bytes.size);

    Memory memory = {arena, false};
    ProtobufCAllocator allocator = {allocate, leave_to_arena, &memory};
    void *message =
        protobuf_c_message_unpack(type, &allocator, scanner.skeleton.count, scanner.skeleton.items);
    if (memory.ran_out)
        fail_no_memory();
    if (!message)
        fail("not %s, or a damaged one: a number or a list of numbers is malformed", what);
    arena_free(scanner.scratch);
    return message;
}

Payload unpacked_payload(ProtobufCBinaryData field) {
    Payload payload = {0};
    if (field.data)
        memcpy(&payload, field.data, sizeof payload);
    return payload;
}
