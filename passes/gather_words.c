// EmbedLayerNormalization takes no bf16, and its table of words is often half of a model. So a
// Gather picks the rows from a bf16 table, and the fused node gets those as a small fp32 table of
// its own.
//
// Needs: a typed model of opset 13 or later.
// Leaves: a typed model with the same results.
#include "ir/edit.h"
#include "ops/constant.h"
#include "ops/contrib/expansion.h"
#include "passes/passes.h"

enum { IDS, WORDS = 2 };

static void gather_words(Node *node) {
    Expansion *e = lasting_parts_for(node);
    Value *ids = node_input(node, IDS);
    Value *flat = PART(e, "Reshape", ids, PART_INTS(e, -1));
    Value *places = part_cast(e, part_count_to(e, PART(e, "Shape", flat)), DTYPE_I32);
    Value *rows = PART(e, "Gather", node_input(node, WORDS), flat);
    node_set_input(node, IDS, PART(e, "Reshape", places, PART(e, "Shape", ids)));
    node_set_input(node, WORDS, rows);
    keep_parts(e);
}

void pass_gather_words(Model *model, DType half) {
    const OpDef *embedding = op_find("com.microsoft", "EmbedLayerNormalization");
    FOR_ALL_NODES(node, model->graph) {
        const Value *words = node->def == embedding ? node_input(node, WORDS) : NULL;
        if (words && words->type.dtype == DTYPE_F32 &&
            literal_looks_learned(value_literal(words)) &&
            !variable_allows(&node->schema->variables[schema_variable(node->schema->inputs, WORDS)],
                             tensor_type(half)))
            gather_words(node);
    }
}
