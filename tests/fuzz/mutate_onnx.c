// A mutator that knows protobuf's framing. Changing bytes blindly mostly breaks a length, which
// tests the scanner alone. This changes one field at some depth and mends the lengths around it.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "onnx/proto.h"
#include "onnx/wire.h"
#include "ops/op.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

enum { ROOM = 1 << 17, LENGTH_SIZE = 3, MAX_FIELDS = 256, GROWTH = 16 };

typedef struct {
    unsigned seed;
    size_t size; // ROOM once it has overflowed
    uint8_t bytes[ROOM];
} Mutant;

static size_t below(Mutant *mutant, size_t bound) {
    return (size_t)rand_r(&mutant->seed) % bound;
}

static void put(Mutant *mutant, const void *bytes, size_t size) {
    size = MIN(size, ROOM - mutant->size);
    memcpy(mutant->bytes + mutant->size, bytes, size);
    mutant->size += size;
}

static void put_varint(Mutant *mutant, uint64_t number) {
    do
        put(mutant, &(uint8_t){(number & 0x7f) | (number > 0x7f ? 0x80 : 0)}, 1);
    while (number >>= 7);
}

// Returns where the value begins.
static size_t open_field(Mutant *mutant, WireField field) {
    put_varint(mutant, field.number << 3 | field.type);
    put(mutant, "\x80\x80\0", field.type == WIRE_DELIMITED ? LENGTH_SIZE : 0);
    return mutant->size;
}

static void close_field(Mutant *mutant, WireField field, size_t begin) {
    for (int i = 0; field.type == WIRE_DELIMITED && i < LENGTH_SIZE; i++)
        mutant->bytes[begin - LENGTH_SIZE + i] |= (mutant->size - begin) >> (7 * i) & 0x7f;
}

static void put_field(Mutant *mutant, WireField field) {
    size_t begin = open_field(mutant, field);
    put(mutant, field.value.data, field.value.size);
    close_field(mutant, field, begin);
}

// Small, or beside a power of two at which something may overflow.
static uint64_t edge_number(Mutant *mutant) {
    static const int POWERS[] = {8, 16, 20, 30, 31, 32, 33, 55, 61, 62, 63, 63};
    if (below(mutant, 4))
        return below(mutant, 4) ? below(mutant, 6) : below(mutant, 34) - 6;
    uint64_t number = ((uint64_t)1 << POWERS[below(mutant, COUNT_OF(POWERS))]) - below(mutant, 2);
    return below(mutant, 3) ? number : -number;
}

static void put_edge_element(Mutant *mutant, Bytes elements, bool is_float) {
    static const float EDGES[] = {0, -1, 0.5f, 3, 1e-40f, 7e4f, 3e9f, 1e19f, -3e38f, INFINITY, NAN};
    size_t width = is_float ? sizeof(float) : sizeof(uint64_t);
    size_t at = below(mutant, elements.size / width) * width;
    put(mutant, elements.data, at);
    if (is_float)
        put(mutant, &EDGES[below(mutant, COUNT_OF(EDGES))], width);
    else
        put(mutant, &(uint64_t){edge_number(mutant)}, width);
    put(mutant, elements.data + at + width, elements.size - at - width);
}

static void put_operator(Mutant *mutant) {
    const OpDef *def = NULL;
    while (!def)
        def = op_at(below(mutant, 256));
    put(mutant, def->name, strlen(def->name));
}

static void put_mutated_bytes(Mutant *mutant, Bytes bytes) {
    size_t begin = mutant->size;
    put(mutant, bytes.data, bytes.size);
    if (mutant->size + GROWTH < ROOM)
        mutant->size =
            begin + LLVMFuzzerMutate(mutant->bytes + begin, bytes.size, bytes.size + GROWTH);
}

static void put_message(Mutant *mutant, Bytes rest, const ProtobufCMessageDescriptor *type);

static void put_changed(Mutant *mutant, WireField field, const ProtobufCFieldDescriptor *declared) {
    size_t begin = open_field(mutant, field);
    const char *name = declared ? declared->name : "";
    if (field.type == WIRE_VARINT)
        put_varint(mutant, edge_number(mutant));
    else if (field.type != WIRE_DELIMITED || (same(name, "raw_data") && field.value.size >= 4))
        put_edge_element(mutant, field.value, field.value.size % 8 || below(mutant, 3) == 0);
    else if (declared && declared->type == PROTOBUF_C_TYPE_MESSAGE)
        put_message(mutant, field.value, declared->descriptor);
    else if (same(name, "op_type"))
        put_operator(mutant);
    else if (below(mutant, 4))
        put_mutated_bytes(mutant, field.value);
    close_field(mutant, field, begin);
}

// Sizes and attributes are where the faults are, and they lie deep.
static size_t choose(Mutant *mutant, const WireField *fields, size_t count,
                     const ProtobufCMessageDescriptor *type) {
    for (;;) {
        size_t i = below(mutant, count);
        const ProtobufCFieldDescriptor *declared =
            protobuf_c_message_descriptor_get_field(type, fields[i].number);
        bool is_dull = !declared || declared->type == PROTOBUF_C_TYPE_STRING ||
                       (type == &ampc__model_proto__descriptor && !same(declared->name, "graph"));
        if (!is_dull || below(mutant, 6) == 0)
            return i;
    }
}

static void put_message(Mutant *mutant, Bytes rest, const ProtobufCMessageDescriptor *type) {
    WireField fields[MAX_FIELDS];
    size_t count = 0;
    for (Bytes after = rest; count < MAX_FIELDS && wire_field(&after, &fields[count]) == WIRE_OK;
         rest = after)
        count++;
    size_t chosen = count ? choose(mutant, fields, count, type) : 0;
    for (size_t i = 0; i < count; i++) {
        enum { DROP, REPEAT, BORROW, ACTIONS = 24 };
        size_t action = i == chosen ? below(mutant, ACTIONS) : ACTIONS;
        if (action == REPEAT || action == ACTIONS)
            put_field(mutant, fields[i]);
        if (action == REPEAT || action == BORROW)
            put_field(mutant, fields[action == REPEAT ? i : below(mutant, count)]);
        if (action > BORROW && action < ACTIONS)
            put_changed(mutant, fields[i],
                        protobuf_c_message_descriptor_get_field(type, fields[i].number));
    }
    put(mutant, rest.data, rest.size);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    static Mutant mutant;
    mutant.seed = seed;
    mutant.size = 0;
    if (below(&mutant, 8))
        put_message(&mutant, (Bytes){data, size}, &ampc__model_proto__descriptor);
    if (mutant.size == 0 || mutant.size > MIN(max_size, ROOM - 1))
        return LLVMFuzzerMutate(data, size, max_size);
    memcpy(data, mutant.bytes, mutant.size);
    return mutant.size;
}
