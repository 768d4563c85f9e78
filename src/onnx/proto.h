// The messages that protoc-c generates from onnx.proto, and what reader and writer agree on.
#pragma once

#include "ir/ir.h"
#include "onnx/onnx.pb-c.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Tensors are used where they lie in the file, and ONNX is little-endian."
#endif

typedef Ampc__AttributeProto AttributeProto;
typedef Ampc__NodeDeviceConfigurationProto DevicesProto;
typedef Ampc__FunctionProto FunctionProto;
typedef Ampc__GraphProto GraphProto;
typedef Ampc__ModelProto ModelProto;
typedef Ampc__NodeProto NodeProto;
typedef Ampc__OperatorSetIdProto OpsetProto;
typedef Ampc__OptionalProto OptionalProto;
typedef Ampc__SequenceProto SequenceProto;
typedef Ampc__ShardingSpecProto ShardingProto;
typedef Ampc__SparseTensorProto SparseTensorProto;
typedef Ampc__StringStringEntryProto EntryProto;
typedef Ampc__TensorProto TensorProto;
typedef Ampc__TensorShapeProto ShapeProto;
typedef Ampc__TensorShapeProto__Dimension DimProto;
typedef Ampc__TypeProto TypeProto;
typedef Ampc__TypeProto__Tensor TensorTypeProto;
typedef Ampc__ValueInfoProto ValueInfoProto;

// TensorProto's data_location.
enum { LOCATION_DEFAULT, LOCATION_EXTERNAL };

// No protobuf library reads a longer message.
enum { LARGEST_MESSAGE = INT32_MAX };

// A Literal's origin.
typedef struct {
    const TensorProto *dense;
    const SparseTensorProto *sparse;
    const uint8_t *data; // the literal's as it was read, which tells whether it has changed since
} LiteralOrigin;

// An absent string is null.
static inline const char *or_empty(const char *string) {
    return string ? string : "";
}

static inline const char *canonical_domain(const char *domain) {
    return !domain || same(domain, "ai.onnx") ? "" : domain;
}
