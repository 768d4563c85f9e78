// Declared types and shapes.
#include "onnx/read.h"
#include "onnx/write.h"

static DimProto *write_dim(Arena *arena, DimProto *origin, Dim dim) {
    if (origin) {
        Dim old = read_dim(origin);
        if (old.size == dim.size && same(or_empty(old.symbol), or_empty(dim.symbol)))
            return origin;
    }
    DimProto *proto = message_from(arena, &ampc__tensor_shape_proto__dimension__descriptor, origin);
    proto->has_dim_value = dim.size >= 0;
    proto->dim_value = dim.size;
    proto->dim_param = dim.size >= 0 ? NULL : (char *)dim.symbol;
    return proto;
}

static ShapeProto *write_shape(Arena *arena, const ShapeProto *origin, const Declaration *shape) {
    if (shape->rank < 0)
        return NULL;
    ShapeProto *proto = message_from(arena, &ampc__tensor_shape_proto__descriptor, origin);
    proto->n_dim = (size_t)shape->rank;
    proto->dim = NEW_ARRAY(arena, DimProto *, proto->n_dim);
    bool has_same_rank = origin && origin->n_dim == proto->n_dim;
    for (size_t i = 0; i < proto->n_dim; i++)
        proto->dim[i] = write_dim(arena, has_same_rank ? origin->dim[i] : NULL, shape->dims[i]);
    return proto;
}

// Copies the chain of containers, and returns the tensor type at its end.
static TensorTypeProto *copy_containers(Arena *arena, TypeProto **link, Container container) {
    TypeProto *proto = *link = message_from(arena, &ampc__type_proto__descriptor, *link);
    switch (container) {
    case CONTAINER_OPTIONAL:
    case CONTAINER_OPTIONAL_SEQUENCE:
        proto->optional_type =
            message_from(arena, &ampc__type_proto__optional__descriptor, proto->optional_type);
        return copy_containers(arena, &proto->optional_type->elem_type,
                               container == CONTAINER_OPTIONAL ? CONTAINER_TENSOR
                                                               : CONTAINER_SEQUENCE);
    case CONTAINER_SEQUENCE:
        proto->sequence_type =
            message_from(arena, &ampc__type_proto__sequence__descriptor, proto->sequence_type);
        return copy_containers(arena, &proto->sequence_type->elem_type, CONTAINER_TENSOR);
    default:
        proto->tensor_type =
            message_from(arena, &ampc__type_proto__tensor__descriptor, proto->tensor_type);
        return proto->tensor_type;
    }
}

TypeProto *write_type(Arena *arena, TypeProto *origin, Type type, const Declaration *shape) {
    if (type.container >= CONTAINER_OTHER)
        return origin;
    TypeProto *proto = read_type(origin).container == type.container ? origin : NULL;
    TensorTypeProto *tensor = copy_containers(arena, &proto, type.container);
    tensor->has_elem_type |= type.dtype != DTYPE_UNKNOWN;
    tensor->elem_type = (int32_t)type.dtype;
    if (shape)
        tensor->shape = write_shape(arena, tensor->shape, shape);
    return proto;
}

// What a file left untyped stays so.
static Type type_to_declare(const Declaration *declaration) {
    Type actual = declaration->value->type;
    if (actual.dtype == DTYPE_UNKNOWN || actual.container >= CONTAINER_OTHER)
        return declaration->type;
    return declaration->origin ? (Type){declaration->type.container, actual.dtype} : actual;
}

ValueInfoProto **write_declarations(Arena *arena, const Declaration *declarations, size_t count) {
    ValueInfoProto **protos = NEW_ARRAY(arena, ValueInfoProto *, count);
    for (size_t i = 0; i < count; i++) {
        const Declaration *declaration = &declarations[i];
        ValueInfoProto *proto = protos[i] =
            message_from(arena, &ampc__value_info_proto__descriptor, declaration->origin);
        if (!declaration->value)
            continue;
        proto->name = (char *)declaration->value->name;
        proto->type = write_type(arena, proto->type, type_to_declare(declaration), declaration);
    }
    return protos;
}
