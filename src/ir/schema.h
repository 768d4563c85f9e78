// ONNX's operator schemas, and some of onnxruntime's, as data:
// which types each version of each operator takes.
// tools/generate_schemas.py writes the table.
#pragma once

#include "ir/ir.h"

enum { MAX_TYPE_VARIABLES = 8 };

// A parameter of one fixed type has a variable of its own, named after that type.
typedef struct {
    const char *name;
    DTypeSet allowed[CONTAINER_OTHER + 1]; // by container; for CONTAINER_OTHER, any bit or none
} TypeVariable;

// onnxruntime changes its own operators without giving them a new version.
enum { UNVERSIONED = 0 };

typedef struct Schema {
    const char *domain, *op_type;
    int since;
    // A character per parameter: 'A' stands for variables[0], and 'a' for it if the parameter is
    // optional. Then '*' if the last repeats, or '~' if it repeats with any type each time.
    const char *inputs, *outputs;
    TypeVariable variables[MAX_TYPE_VARIABLES];
    // Each is a name, '!' if it is required, perhaps ':' and its AttrKind, and a space. Null takes
    // any.
    const char *attributes;
    bool deprecated;
} Schema;

// The schema in force at that opset, or the one that presumably is; null if there is none.
const Schema *schema_find(const char *domain, const char *op_type, int64_t opset);
// Whether the table cannot vouch for it: it has no versions, or the opset is later than any there,
// or before its first.
bool schema_is_presumed(const Schema *schema, int64_t opset);
// The newest opset of a domain that the table covers; 0 for a domain that it does not.
int64_t schema_newest_opset(const char *domain);
// The oldest IR version that may import this opset of the standard domain.
int64_t schema_ir_version_for(int64_t opset);

// The index of the type variable of parameter `i`, given `inputs` or `outputs`; -1 past the last.
int schema_variable(const char *parameters, size_t i);
bool schema_is_optional(const char *parameters, size_t i);
// Whether parameter `i` is one of a list whose members need not share a type, as Loop's are.
bool schema_is_mixed(const char *parameters, size_t i);

// The element type, if the variable leaves no choice.
DType variable_sole_dtype(const TypeVariable *variable);

static inline bool variable_allows(const TypeVariable *variable, Type type) {
    return type.container < CONTAINER_OTHER &&
           dtype_in(type.dtype, variable->allowed[type.container]);
}
