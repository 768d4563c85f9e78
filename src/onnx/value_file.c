#include "onnx/value_file.h"

#include "onnx/pack.h"
#include "onnx/read.h"
#include "onnx/wire.h"

// The elem_type of a sequence or an optional.
enum { HOLDS_NOTHING = 0, HOLDS_TENSOR = 1, HOLDS_SEQUENCE = 3 };

// A tensor's name and raw_data have numbers that containers do not use.
enum { CONTAINER_NAME = 1, TENSOR_NAME = 8, TENSOR_RAW_DATA = 9 };

// Has null data if the field is absent. Faults in the file are left for unpacking to report.
static Bytes peek(const InputFile *file, uint32_t number) {
    WireField field = {0};
    for (Bytes rest = file->bytes; wire_field(&rest, &field) == WIRE_OK;)
        if (field.number == number && field.type == WIRE_DELIMITED)
            return field.value;
    return (Bytes){0};
}

static bool is_surely_tensor(const InputFile *file) {
    return peek(file, TENSOR_NAME).data || peek(file, TENSOR_RAW_DATA).data;
}

const char *value_file_name(Arena *arena, const InputFile *file) {
    Bytes name = peek(file, is_surely_tensor(file) ? TENSOR_NAME : CONTAINER_NAME);
    return arena_string(arena, (const char *)name.data, name.size);
}

static Tensor tensor_from(Source *source, const TensorProto *proto) {
    const Literal *literal = read_tensor(source, proto);
    return (Tensor){TENSOR_DENSE, literal->dtype, shape_from(literal->dims, literal->rank),
                    (void *)literal_elements(source->arena, literal)};
}

static Tensor sequence_from(Source *source, const SequenceProto *proto, DType declared) {
    if (proto->elem_type != HOLDS_TENSOR && proto->elem_type != HOLDS_NOTHING)
        fail_as(STATUS_UNSUPPORTED, "it is a sequence of something other than tensors");
    size_t count = proto->n_tensor_values;
    Tensor *items = NEW_ARRAY(source->arena, Tensor, count);
    for (size_t i = 0; i < count; i++) {
        items[i] = tensor_from(source, proto->tensor_values[i]);
        if (items[i].dtype != items[0].dtype)
            fail("the sequence mixes %s and %s", dtype_name(items[0].dtype),
                 dtype_name(items[i].dtype));
    }
    return (Tensor){TENSOR_SEQUENCE, count ? items[0].dtype : declared, SHAPE((int64_t)count),
                    items};
}

static Tensor optional_from(Source *source, const OptionalProto *proto, DType declared) {
    if (proto->tensor_value)
        return tensor_from(source, proto->tensor_value);
    if (proto->sequence_value)
        return sequence_from(source, proto->sequence_value, declared);
    if (proto->elem_type != HOLDS_NOTHING && proto->elem_type != HOLDS_TENSOR &&
        proto->elem_type != HOLDS_SEQUENCE)
        fail_as(STATUS_UNSUPPORTED, "it is an optional of neither a tensor nor a sequence");
    return (Tensor){TENSOR_NONE, declared};
}

Tensor value_file_read(Arena *arena, const InputFile *file, Type declared) {
    if (declared.container == CONTAINER_OTHER)
        fail_as(STATUS_UNSUPPORTED, "maps, sparse tensors and nested sequences are not supported");
    Source source = {arena, file};
    if (declared.container == CONTAINER_SEQUENCE && !is_surely_tensor(file))
        return sequence_from(
            &source, unpack_file(arena, file, &ampc__sequence_proto__descriptor, "a SequenceProto"),
            declared.dtype);
    if (type_is_optional(declared) && !is_surely_tensor(file))
        return optional_from(
            &source,
            unpack_file(arena, file, &ampc__optional_proto__descriptor, "an OptionalProto"),
            declared.dtype);
    if (file->bytes.size == 0)
        fail("the file is empty");
    return tensor_from(&source,
                       unpack_file(arena, file, &ampc__tensor_proto__descriptor, "a TensorProto"));
}

static TensorProto *tensor_message(Arena *arena, const char *name, const Tensor *tensor) {
    TensorProto *proto = message_from(arena, &ampc__tensor_proto__descriptor, NULL);
    proto->name = (char *)name;
    proto->has_data_type = proto->has_raw_data = true;
    proto->data_type = (int32_t)tensor->dtype;
    proto->n_dims = (size_t)tensor->shape.rank;
    proto->dims = (int64_t *)tensor->shape.dims;
    proto->raw_data = (ProtobufCBinaryData){tensor_size(tensor), tensor->data};
    if (dtype_is_sub_byte(tensor->dtype)) {
        Bytes packed =
            literal_new(arena, tensor->dtype, proto->n_dims, proto->dims, tensor->data)->bytes;
        proto->raw_data = (ProtobufCBinaryData){packed.size, (uint8_t *)packed.data};
    }
    return proto;
}

static SequenceProto *sequence_message(Arena *arena, const char *name, const Tensor *sequence) {
    SequenceProto *proto = message_from(arena, &ampc__sequence_proto__descriptor, NULL);
    proto->name = (char *)name;
    proto->has_elem_type = true;
    proto->elem_type = HOLDS_TENSOR;
    proto->n_tensor_values = (size_t)tensor_count(sequence);
    proto->tensor_values = NEW_ARRAY(arena, TensorProto *, proto->n_tensor_values);
    for (size_t i = 0; i < proto->n_tensor_values; i++)
        proto->tensor_values[i] = tensor_message(arena, NULL, (const Tensor *)sequence->data + i);
    return proto;
}

static OptionalProto *optional_message(Arena *arena, const char *name, const Tensor *value) {
    OptionalProto *proto = message_from(arena, &ampc__optional_proto__descriptor, NULL);
    proto->name = (char *)name;
    proto->has_elem_type = true;
    if (value->kind == TENSOR_DENSE) {
        proto->elem_type = HOLDS_TENSOR;
        proto->tensor_value = tensor_message(arena, NULL, value);
    } else if (value->kind == TENSOR_SEQUENCE) {
        proto->elem_type = HOLDS_SEQUENCE;
        proto->sequence_value = sequence_message(arena, NULL, value);
    }
    return proto;
}

void value_file_write(OutputFile *file, const char *name, Type declared, const Tensor *value) {
    Packer packer = {scratch_arena(), &(Progress){0}};
    const ProtobufCMessage *message = NULL;
    if (type_is_optional(declared) || value->kind == TENSOR_NONE)
        message = &optional_message(packer.arena, name, value)->base;
    else if (value->kind == TENSOR_SEQUENCE)
        message = &sequence_message(packer.arena, name, value)->base;
    else
        message = &tensor_message(packer.arena, name, value)->base;
    if (protobuf_c_message_get_packed_size(message) > LARGEST_MESSAGE)
        fail_as(STATUS_UNSUPPORTED, "'%s' is over the 2 GB that a .pb file holds; write an .npz",
                name);
    pack_message(&packer, message, file);
    arena_free(packer.arena);
}
