// Literals become tensors: in the fields that they came in if unchanged, else as raw_data.
#include <inttypes.h>

#include "onnx/unpack.h"
#include "onnx/write.h"

// Shape inference has to see small tensors, and it does not open data files.
enum { SMALLEST_EXTERNAL = 1024 };

static void keep_payload(Writer *writer, ProtobufCBinaryData *field) {
    if (!field->data)
        return;
    Payload payload = unpacked_payload(*field);
    Literal bytes = {DTYPE_U8, DTYPE_U8, .count = (int64_t)payload.bytes.size,
                     .bytes = payload.bytes, .file = payload.file};
    pack_placeholder(&writer->packer, field, arena_copy(writer->arena, &bytes, 1, sizeof bytes));
}

static void keep_payloads(Writer *writer, TensorProto *proto) {
    keep_payload(writer, &proto->raw_data);
    keep_payload(writer, &proto->float_data);
    keep_payload(writer, &proto->double_data);
    keep_payload(writer, &proto->int32_data);
    keep_payload(writer, &proto->int64_data);
    keep_payload(writer, &proto->uint64_data);
}

static void drop_data(TensorProto *proto) {
    proto->has_raw_data = proto->has_float_data = proto->has_double_data = false;
    proto->has_int32_data = proto->has_int64_data = proto->has_uint64_data = false;
    proto->n_string_data = proto->n_external_data = 0;
    proto->data_location = LOCATION_DEFAULT;
}

static bool has_original_data(const Literal *literal) {
    const LiteralOrigin *origin = literal->origin;
    const TensorProto *proto = origin ? origin->dense : NULL;
    return proto && literal->bytes.data == origin->data && literal->held_as == literal->dtype &&
           (int32_t)literal->dtype == proto->data_type &&
           literal->count == dims_count(proto->dims, proto->n_dims);
}

TensorProto *write_tensor(Writer *writer, const Literal *literal, const char *name,
                          bool is_weight) {
    if (literal->sparse_values)
        fail_as(STATUS_INTERNAL, "a sparse tensor stands where a dense one must");
    const LiteralOrigin *origin = literal->origin;
    TensorProto *proto =
        message_from(writer->arena, &ampc__tensor_proto__descriptor, origin ? origin->dense : NULL);
    if (name)
        proto->name = (char *)name;
    proto->has_data_type = true;
    proto->data_type = (int32_t)literal->dtype;
    proto->n_dims = literal->rank;
    proto->dims = (int64_t *)literal->dims;

    bool was_external = proto->data_location == LOCATION_EXTERNAL;
    if (has_original_data(literal) && !was_external) {
        keep_payloads(writer, proto);
    } else if (literal->dtype == DTYPE_STRING) {
        if (literal->count > 0)
            fail_as(STATUS_UNSUPPORTED, "a new tensor of strings cannot be written");
        drop_data(proto);
    } else {
        drop_data(proto);
        proto->has_raw_data = true;
        pack_placeholder(&writer->packer, &proto->raw_data, literal);
    }
    if ((was_external || (is_weight && !writer->keeps_inline)) &&
        literal_size(literal) >= SMALLEST_EXTERNAL)
        PUSH(writer->arena, writer->weights, (Weight){proto, literal});
    return proto;
}

SparseTensorProto *write_sparse_tensor(Writer *writer, const Literal *literal, const char *name) {
    if (!literal->sparse_values)
        fail_as(STATUS_INTERNAL, "a dense tensor stands where a sparse one must");
    const SparseTensorProto *origin =
        literal->origin ? ((const LiteralOrigin *)literal->origin)->sparse : NULL;
    SparseTensorProto *proto =
        message_from(writer->arena, &ampc__sparse_tensor_proto__descriptor, origin);
    proto->n_dims = literal->rank;
    proto->dims = (int64_t *)literal->dims;
    proto->values = write_tensor(writer, literal->sparse_values, name, false);
    if (!origin || origin->indices || literal->sparse_indices->count > 0)
        proto->indices = write_tensor(writer, literal->sparse_indices, NULL, false);
    return proto;
}

static EntryProto *new_entry(Arena *arena, const char *key, const char *value) {
    EntryProto *entry = message_from(arena, &ampc__string_string_entry_proto__descriptor, NULL);
    entry->key = (char *)key;
    entry->value = (char *)value;
    return entry;
}

void tensor_point_at_file(Arena *arena, Weight weight, const char *location, uint64_t offset) {
    EntryProto *entries[] = {
        new_entry(arena, "location", location),
        new_entry(arena, "offset", arena_format(arena, "%" PRIu64, offset)),
        new_entry(arena, "length", arena_format(arena, "%zu", literal_size(weight.literal))),
    };
    TensorProto *proto = weight.proto;
    drop_data(proto);
    proto->has_data_location = true;
    proto->data_location = LOCATION_EXTERNAL;
    proto->n_external_data = COUNT_OF(entries);
    proto->external_data = arena_copy(arena, entries, 1, sizeof entries);
}
