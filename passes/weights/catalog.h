// The tensors that a model stores, with the nodes that read each and the names that a user has for
// it. A catalog describes the graph as it was when the catalog was made.
#pragma once

#include "ir/ir.h"
#include "passes/weights/modules.h"

typedef VEC(Use *) Readers;

typedef struct {
    Value *value; // an initializer, or the output of a Constant node
    const Literal *literal;
    // Behind the nodes that only rearrange, cut, convert or quantise it.
    Readers readers;
    // As PyTorch would name it: "encoder.dense.weight" for one that the exporter renamed. A tied
    // weight has several. The first is its own name if nothing better is known.
    VEC(const char *) paths;
} Stored;

typedef struct {
    Arena *arena;
    VEC(Stored *) tensors; // the initializers first
    Stored **by_value;     // by id; null for any other value
    Corrections corrections;
} Catalog;

// Lists the dense floats, and the codes of quantised weights, in subgraphs too.
Catalog *catalog_new(Arena *arena, const Model *model);
const char *catalog_module(const Catalog *catalog, const Node *node);
// The tensor that a value is such a form of; else null.
Stored *stored_behind(const Catalog *catalog, const Value *value);

// Whether the reader multiplies by its operand, as a layer does by its weight.
bool reads_as_factor(const Use *reader);
// Whether it looks up rows of it.
bool reads_as_embedding(const Use *reader);
bool is_embedding_table(const Stored *stored);
// What PyTorch would call the operand: "weight" or "bias".
const char *operand_name(const Use *reader);
// Whether its name says nothing of a model whose exporter keeps the names of parameters.
bool is_anonymous(const Catalog *catalog, const Stored *stored);
// Whether it is a Constant node, or an initializer that a simplifier made of one.
bool is_constant_node(const Stored *stored);

typedef enum { NO_MATCH, MATCHES_ALL, MATCHES_GLOB, MATCHES_NAME } Match;

// A pattern is a glob for a weight's name, for one of its paths or for a module that it lies in; or
// "node:GLOB" for the nodes that read it. Set it up with pattern_new(), which borrows the text.
typedef struct {
    const char *text, *glob, *contents;
    bool names_nodes;
    Nearest nearest; // among all that it has been tried on
} Pattern;
Pattern pattern_new(Arena *arena, const char *text);
Match pattern_match(Pattern *pattern, const Stored *stored);
// By the name that it has in the file, or that of its own Constant node.
Match pattern_match_name(const Pattern *pattern, const Stored *stored);
// `things` is such as "weight".
_Noreturn void fail_unmatched(const char *flag, const Pattern *pattern, const char *things);
