// Attributes, with the tensors and subgraphs in them.
#include <math.h>

#include "onnx/read.h"
#include "onnx/write.h"

static ProtobufCBinaryData binary_data(Bytes bytes) {
    return (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
}

// A zero or an empty string that the origin left implicit stays so.
static void write_value(Writer *writer, AttributeProto *proto, const Attribute *attribute,
                        bool is_new, bool holds_weight) {
    size_t count = attribute->count;
    switch (attribute->kind) {
    case ATTR_FLOAT:
        proto->f = attribute->floats[0];
        proto->has_f |= is_new || proto->f != 0 || signbit(proto->f);
        break;
    case ATTR_INT:
        proto->i = attribute->ints[0];
        proto->has_i |= is_new || proto->i != 0;
        break;
    case ATTR_STRING:
        proto->s = binary_data(attribute->strings[0]);
        proto->has_s |= is_new || proto->s.len > 0;
        break;
    case ATTR_TENSOR:
        proto->t = write_tensor(writer, attribute->tensors[0], NULL, holds_weight);
        break;
    case ATTR_SPARSE_TENSOR:
        proto->sparse_tensor = write_sparse_tensor(writer, attribute->tensors[0], NULL);
        break;
    case ATTR_GRAPH:
        proto->g = write_graph(writer, attribute->graphs[0]);
        break;
    case ATTR_TYPE:
        proto->tp = write_type(writer->arena, proto->tp, *attribute->type, NULL);
        break;
    case ATTR_FLOATS:
        proto->n_floats = count;
        proto->floats = (float *)attribute->floats;
        break;
    case ATTR_INTS:
        proto->n_ints = count;
        proto->ints = (int64_t *)attribute->ints;
        break;
    case ATTR_STRINGS:
        proto->n_strings = count;
        proto->strings = NEW_ARRAY(writer->arena, ProtobufCBinaryData, count);
        for (size_t i = 0; i < count; i++)
            proto->strings[i] = binary_data(attribute->strings[i]);
        break;
    case ATTR_TENSORS:
        proto->n_tensors = count;
        proto->tensors = NEW_ARRAY(writer->arena, TensorProto *, count);
        for (size_t i = 0; i < count; i++)
            proto->tensors[i] = write_tensor(writer, attribute->tensors[i], NULL, false);
        break;
    case ATTR_SPARSE_TENSORS:
        proto->n_sparse_tensors = count;
        proto->sparse_tensors = NEW_ARRAY(writer->arena, SparseTensorProto *, count);
        for (size_t i = 0; i < count; i++)
            proto->sparse_tensors[i] = write_sparse_tensor(writer, attribute->tensors[i], NULL);
        break;
    case ATTR_GRAPHS:
        proto->n_graphs = count;
        proto->graphs = NEW_ARRAY(writer->arena, GraphProto *, count);
        for (size_t i = 0; i < count; i++)
            proto->graphs[i] = write_graph(writer, attribute->graphs[i]);
        break;
    default: // the origin has all there is
        break;
    }
}

// An origin of another kind would bring its old value along.
static const AttributeProto *fitting_origin(const Attribute *attribute) {
    const AttributeProto *origin = attribute->origin;
    return origin && read_attribute_kind(origin) == attribute->kind &&
                   !*or_empty(origin->ref_attr_name) == !attribute->reference
               ? origin
               : NULL;
}

AttributeProto *write_attribute(Writer *writer, const Attribute *attribute, bool holds_weight) {
    const AttributeProto *origin = fitting_origin(attribute);
    AttributeProto *proto = message_from(writer->arena, &ampc__attribute_proto__descriptor, origin);
    proto->name = (char *)attribute->name;
    if (!origin) {
        proto->has_type = true;
        proto->type = (int32_t)attribute->kind;
    }
    if (attribute->reference)
        proto->ref_attr_name = (char *)attribute->reference;
    else
        write_value(writer, proto, attribute, !origin, holds_weight);
    return proto;
}
