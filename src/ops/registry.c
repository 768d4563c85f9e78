#include "ops/op.h"

#include <stdlib.h>

#define OP(name) extern const OpDef op_##name;
#include "ops/registry.def"
#undef OP

static const OpDef *const REGISTRY[] = {
#define OP(name) &op_##name,
#include "ops/registry.def"
#undef OP
};

static int compare(const void *key, const void *entry) {
    const OpDef *wanted = key, *def = *(const OpDef *const *)entry;
    int order = strcmp(wanted->name, def->name);
    return order ? order : strcmp(wanted->domain, op_domain(def));
}

const OpDef *op_find(const char *domain, const char *op_type) {
    const OpDef *const *entry = bsearch(&(OpDef){op_type, .domain = domain}, REGISTRY,
                                        COUNT_OF(REGISTRY), sizeof(const OpDef *), compare);
    return entry ? *entry : NULL;
}

const OpDef *op_at(size_t i) {
    return i < COUNT_OF(REGISTRY) ? REGISTRY[i] : NULL;
}
