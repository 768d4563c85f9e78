// Prints docs/operators.md from the registry of operators and their schemas.
#include <inttypes.h>
#include <stdio.h>

#include "ir/schema.h"
#include "ops/evaluate.h"

static const char INTRODUCTION[] =
    "# Operators\n"
    "\n"
    "`build/operator_table > docs/operators.md` writes this page from the registry.\n"
    "\n"
    "These are the operators that ampc knows, as of opset %" PRId64 ". The runtime raises older\n"
    "models to that opset. Any other operator is kept in fp32 by `convert`, and refused by name\n"
    "when the model is loaded to run. The last rows are [onnxruntime's own](onnxruntime.md).\n"
    "\n"
    "- **Class** is the default precision: *allow* runs in half, *deny* in fp32, and *follow* in\n"
    "  whichever needs fewer casts. A star means that the class depends on the node.\n"
    "- **Runs** says whether the runtime executes the operator. *Partly* means that it refuses "
    "some\n"
    "  of its forms, which the error names.\n"
    "- **Types** are those that the runtime takes for the operator's data. *Floats* are fp16, "
    "bf16,\n"
    "  fp32 and fp64; *signed* and *unsigned* are the integers of 8 to 64 bits, and *integers* "
    "are\n"
    "  both; *all* adds bool. *Narrow* are those of the [8-bit floats and sub-byte "
    "types](quantization.md)\n"
    "  that the operator's schema allows. Strings and complex numbers never run.\n"
    "- **Gradient** says whether [training](gradients.md) can pass through the operator. A dash\n"
    "  means that there is nothing to pass, since it is not differentiable.\n"
    "\n"
    "| Operator | Class | Runs | Types | Gradient |\n"
    "| --- | --- | --- | --- | --- |\n";

static const char *const CLASS_NAMES[] = {
    [CLASS_DENY] = "deny", [CLASS_FOLLOW] = "follow", [CLASS_ALLOW] = "allow"};

static const struct {
    DTypeSet types;
    const char *name;
} GROUPS[] = {
    {RUNNABLE, "all"},
    {FLOATS, "floats"},
    {INTEGERS, "integers"},
    {SIGNED_INTEGERS, "signed"},
    {UNSIGNED_INTEGERS, "unsigned"},
};

static const DType TYPES_IN_ORDER[] = {DTYPE_F16, DTYPE_BF16, DTYPE_F32, DTYPE_F64, DTYPE_I8,
                                       DTYPE_I16, DTYPE_I32,  DTYPE_I64, DTYPE_U8,  DTYPE_U16,
                                       DTYPE_U32, DTYPE_U64,  DTYPE_BOOL};

static DTypeSet runnable_types(const TypeVariable *variable) {
    DTypeSet types = 0;
    for (Container container = CONTAINER_TENSOR; container < CONTAINER_OTHER; container++)
        types |= variable->allowed[container];
    return types & HOLDABLE;
}

// The data is the first parameter that can be more than an index or a condition.
static DTypeSet data_types(const Schema *schema) {
    const DTypeSet controls = ONLY(DTYPE_I32) | ONLY(DTYPE_I64) | ONLY(DTYPE_BOOL);
    const char *const lists[] = {schema->inputs, schema->outputs};
    for (size_t list = 0; list < COUNT_OF(lists); list++)
        for (size_t i = 0; i < strcspn(lists[list], "*~"); i++) {
            DTypeSet types = runnable_types(&schema->variables[schema_variable(lists[list], i)]);
            if (types & ~controls)
                return types;
        }
    return runnable_types(&schema->variables[0]);
}

static DTypeSet kernel_types(const OpDef *def) {
    if (!def->types)
        return op_types(def);
    if (def->traits & (OP_MOVES | OP_TAKES_HALF | OP_SHAPE_ONLY))
        return def->types;
    return (def->types & ~(DTypeSet)HALVES) | (dtype_in(DTYPE_F32, def->types) ? HALVES : 0);
}

static void print_types(DTypeSet types) {
    const char *separator = " ";
    for (size_t i = 0; i < COUNT_OF(GROUPS); i++)
        if ((types & GROUPS[i].types) == GROUPS[i].types) {
            printf("%s%s", separator, GROUPS[i].name);
            types &= ~GROUPS[i].types;
            separator = ", ";
        }
    for (size_t i = 0; i < COUNT_OF(TYPES_IN_ORDER); i++)
        if (dtype_in(TYPES_IN_ORDER[i], types)) {
            printf("%s%s", separator, dtype_name(TYPES_IN_ORDER[i]));
            separator = ", ";
        }
    if (types & NARROW)
        printf("%snarrow", separator);
}

static bool has_floats(const Schema *schema, const char *parameters, InputSet skipped) {
    for (size_t i = 0; i < strcspn(parameters, "*~"); i++)
        if (!input_in(i, skipped) &&
            (runnable_types(&schema->variables[schema_variable(parameters, i)]) & FLOATS))
            return true;
    return false;
}

static const char *gradient_text(const OpDef *def, const Schema *schema) {
    if (def->gradient || (def->expand && def->fixed_inputs != ALL_INPUTS))
        return "yes";
    if (schema->deprecated)
        return "once raised";
    bool takes_floats = def->channels || has_floats(schema, schema->inputs, def->fixed_inputs);
    return takes_floats && has_floats(schema, schema->outputs, 0) && !(def->traits & OP_SHAPE_ONLY)
               ? "no"
               : "-";
}

static void print_row(const OpDef *def, int64_t opset, bool is_contrib) {
    const Schema *schema = schema_find(op_domain(def), def->name, opset);
    if ((schema->since == UNVERSIONED) != is_contrib)
        return;
    printf("| %s%s%s | %s%s |", is_contrib ? op_domain(def) : "",
           is_contrib && def->domain ? "." : "", def->name, CLASS_NAMES[def->precision],
           def->classify ? "\\*" : "");
    if (schema->deprecated) {
        printf(" once raised past opset %d |", schema->since - 1);
    } else if (def->run || def->expand || (def->traits & OP_VIEW) || same(def->name, "Constant")) {
        printf(" %s |", def->lacks ? "partly" : "yes");
        print_types(data_types(schema) & kernel_types(def));
    } else {
        printf(" no |");
    }
    printf(" | %s |\n", gradient_text(def, schema));
}

int main(void) {
    int64_t opset = schema_newest_opset("");
    printf(INTRODUCTION, opset);
    for (int is_contrib = 0; is_contrib < 2; is_contrib++)
        for (size_t i = 0; op_at(i); i++)
            print_row(op_at(i), opset, is_contrib);
    return fflush(stdout) != 0 || ferror(stdout);
}
