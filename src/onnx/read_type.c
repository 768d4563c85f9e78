// Declared types and shapes.
#include "onnx/read.h"

// The tensor type that the containers known to the IR end in; null if there is none.
static const TensorTypeProto *unwrap(const TypeProto *proto, Container *container) {
    bool is_optional = proto && proto->optional_type;
    if (is_optional)
        proto = proto->optional_type->elem_type;
    bool is_sequence = proto && proto->sequence_type;
    if (is_sequence)
        proto = proto->sequence_type->elem_type;

    if (proto && proto->tensor_type) {
        if (is_optional)
            *container = is_sequence ? CONTAINER_OPTIONAL_SEQUENCE : CONTAINER_OPTIONAL;
        else
            *container = is_sequence ? CONTAINER_SEQUENCE : CONTAINER_TENSOR;
        return proto->tensor_type;
    }
    bool is_other = proto && (proto->sequence_type || proto->optional_type || proto->has_map_type ||
                              proto->has_opaque_type || proto->has_sparse_tensor_type);
    *container = is_other ? CONTAINER_OTHER : CONTAINER_UNKNOWN;
    return NULL;
}

Type read_type(const TypeProto *proto) {
    Type type = UNKNOWN_TYPE;
    const TensorTypeProto *tensor = unwrap(proto, &type.container);
    if (tensor)
        type.dtype = dtype_from_onnx(tensor->elem_type);
    return type;
}

Dim read_dim(const DimProto *proto) {
    if (proto->has_dim_value)
        return (Dim){proto->dim_value, NULL};
    return (Dim){-1, *or_empty(proto->dim_param) ? proto->dim_param : NULL};
}

Declaration read_declaration(Arena *arena, const ValueInfoProto *proto) {
    Subject subject;
    subject_open_named(&subject, "value", or_empty(proto->name));
    Declaration declaration = {.type = read_type(proto->type), .rank = -1, .origin = proto};
    subject_close(&subject);

    const TensorTypeProto *tensor = unwrap(proto->type, &declaration.type.container);
    if (tensor && tensor->shape) {
        Dim *dims = NEW_ARRAY(arena, Dim, tensor->shape->n_dim);
        for (size_t i = 0; i < tensor->shape->n_dim; i++)
            dims[i] = read_dim(tensor->shape->dim[i]);
        declaration.rank = (int)tensor->shape->n_dim;
        declaration.dims = dims;
    }
    return declaration;
}
