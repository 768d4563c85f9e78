#include "onnx/pack.h"

enum { PIECE_SIZE = 2 << 20 };

typedef struct {
    ProtobufCBuffer base;
    Packer *packer;
    OutputFile *file;
} Stream;

void *message_from(Arena *arena, const ProtobufCMessageDescriptor *type, const void *origin) {
    if (origin)
        return arena_copy(arena, origin, 1, type->sizeof_message);
    void *message = arena_array(arena, 1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

void pack_placeholder(Packer *packer, ProtobufCBinaryData *field, const Literal *literal) {
    *field = (ProtobufCBinaryData){literal_size(literal), NULL};
    PUSH(packer->arena, packer->placeholders, (Placeholder){field, literal});
    // Now, since nothing may fail once protobuf-c is calling back.
    if (!packer->piece)
        packer->piece = arena_buffer(packer->arena, PIECE_SIZE, 1);
}

void pack_literal(Packer *packer, const Literal *literal, OutputFile *file) {
    size_t size = literal_size(literal);
    for (size_t done = 0; done < size && !budget_is_spent(); done += PIECE_SIZE) {
        size_t piece = MIN(size - done, (size_t)PIECE_SIZE);
        if (literal->held_as == literal->dtype) {
            output_file_write(file, literal->bytes.data + done, piece);
            input_file_evict(literal->file, literal->bytes.data + done, piece);
        } else {
            size_t width = dtype_size(literal->dtype);
            literal_read(literal, (int64_t)(done / width), (int64_t)(piece / width), packer->piece);
            output_file_write(file, packer->piece, piece);
        }
        progress_tell(packer->progress, piece);
    }
    // literal_read leaves small tensors resident, and a model may be made of nothing else.
    input_file_evict(literal->file, literal->bytes.data, literal->bytes.size);
}

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *data) {
    const Stream *stream = (const Stream *)buffer;
    Packer *packer = stream->packer;
    size_t index = ((uintptr_t)data - (uintptr_t)packer->placeholders.items) / sizeof(Placeholder);
    if (index < packer->placeholders.count) {
        pack_literal(packer, packer->placeholders.items[index].literal, stream->file);
    } else {
        output_file_write(stream->file, data, size);
        packer->progress->done += size;
    }
}

void pack_message(Packer *packer, const void *message, OutputFile *file) {
    // A field points at its own entry in the list, which has stopped moving.
    for (size_t i = 0; i < packer->placeholders.count; i++)
        packer->placeholders.items[i].field->data = (uint8_t *)&packer->placeholders.items[i];
    Stream stream = {{append}, packer, file};
    protobuf_c_message_pack_to_buffer(message, &stream.base);
    progress_advance(packer->progress, 0);
}
