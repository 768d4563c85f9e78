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

static int compare_name(const void *name, const void *entry) {
    return strcmp(name, (*(const OpDef *const *)entry)->name);
}

const OpDef *op_find(const char *domain, const char *op_type) {
    const OpDef *const *entry =
        bsearch(op_type, REGISTRY, COUNT_OF(REGISTRY), sizeof(const OpDef *), compare_name);
    return entry && same(op_domain(*entry), domain) ? *entry : NULL;
}

const OpDef *op_at(size_t i) {
    return i < COUNT_OF(REGISTRY) ? REGISTRY[i] : NULL;
}
