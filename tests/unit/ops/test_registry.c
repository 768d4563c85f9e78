#include "ir/schema.h"
#include "ops/op.h"
#include "support.h"

TEST(registry, is_sorted_so_that_every_operator_is_found) {
    cr_assert_not_null(op_at(0));
    for (size_t i = 0; op_at(i); i++) {
        const char *name = op_at(i)->name;
        cr_assert(i == 0 || strcmp(op_at(i - 1)->name, name) <= 0, "%s is out of order", name);
        cr_assert_eq(op_find(op_domain(op_at(i)), name), op_at(i), "%s is not found", name);
    }
}

TEST(registry, holds_operators_with_a_published_schema_alone) {
    for (size_t i = 0; op_at(i); i++)
        cr_assert_not_null(
            schema_find(op_domain(op_at(i)), op_at(i)->name, schema_newest_opset("")),
            "%s has no schema", op_at(i)->name);
    cr_assert_null(op_find("", "Matmul"));
    cr_assert_null(op_find("com.example", "MatMul"));
}
