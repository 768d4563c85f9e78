#include "ir/schema.h"

#include <ctype.h>

#include "ir/schema_table.inc"

static int compare(const Schema *schema, const char *domain, const char *op_type) {
    int order = strcmp(schema->domain, domain);
    return order ? order : strcmp(schema->op_type, op_type);
}

// onnxruntime ran these before ONNX defined them, and its optimiser still writes the first.
static bool predates_its_schema(const Schema *schema) {
    return same(schema->op_type, "LayerNormalization") || same(schema->op_type, "ThresholdedRelu");
}

const Schema *schema_find(const char *domain, const char *op_type, int64_t opset) {
    size_t low = 0, high = COUNT_OF(SCHEMAS);
    while (low < high) {
        size_t middle = (low + high) / 2;
        int order = compare(&SCHEMAS[middle], domain, op_type);
        if (order < 0 || (order == 0 && SCHEMAS[middle].since <= opset))
            low = middle + 1;
        else
            high = middle;
    }
    if (low > 0 && compare(&SCHEMAS[low - 1], domain, op_type) == 0)
        return &SCHEMAS[low - 1];
    bool is_early = low < COUNT_OF(SCHEMAS) && compare(&SCHEMAS[low], domain, op_type) == 0;
    return is_early && predates_its_schema(&SCHEMAS[low]) ? &SCHEMAS[low] : NULL;
}

bool schema_is_presumed(const Schema *schema, int64_t opset) {
    return schema->since == UNVERSIONED || opset < schema->since ||
           opset > schema_newest_opset(schema->domain);
}

int64_t schema_newest_opset(const char *domain) {
    for (size_t i = 0; i < COUNT_OF(NEWEST_OPSETS); i++)
        if (same(NEWEST_OPSETS[i].domain, domain))
            return NEWEST_OPSETS[i].version;
    return 0;
}

int64_t schema_ir_version_for(int64_t opset) {
    return IR_VERSIONS[MIN((size_t)opset, COUNT_OF(IR_VERSIONS) - 1)];
}

static size_t parameter_count(const char *parameters) {
    return strcspn(parameters, "*~");
}

int schema_variable(const char *parameters, size_t i) {
    size_t count = parameter_count(parameters);
    if (i >= count && !parameters[count])
        return -1;
    return toupper(parameters[MIN(i, count - 1)]) - 'A';
}

bool schema_is_optional(const char *parameters, size_t i) {
    return i >= parameter_count(parameters) || islower(parameters[i]);
}

bool schema_is_mixed(const char *parameters, size_t i) {
    size_t count = parameter_count(parameters);
    return parameters[count] == '~' && i + 1 >= count;
}

DType variable_sole_dtype(const TypeVariable *variable) {
    DTypeSet all = 0;
    for (size_t i = 0; i < COUNT_OF(variable->allowed); i++)
        all |= variable->allowed[i];
    return __builtin_popcount(all) == 1 ? (DType)__builtin_ctz(all) : DTYPE_UNKNOWN;
}
