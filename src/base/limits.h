// What ampc refuses, set well above what real models bring. docs/limits.md states each limit, and
// tests/oracle/test_limits.py tries it.
#pragma once

#include <stdint.h>

#define MIB(count) ((int64_t)(count) << 20)
#define GIB(count) ((int64_t)(count) << 30)

enum {
    // Reading a model.
    MAX_MESSAGE_NESTING = 200, // a subgraph takes three
    MAX_PARSED_MIB = 64,       // of memory for a file's fields, beyond this many times their size:
    MAX_PARSED_RATIO = 16,
    MAX_GRAPH_NESTING = 48, // also once functions are inlined, so that the result can be read
    MAX_OPSET_IMPORTS = 4096,
    MAX_DOMAINS = 256,    // these and the next two are found by searching a list
    MAX_ATTRIBUTES = 256, // of a node
    MAX_SUBGRAPHS = 256,  // of a node

    // Inlining functions, which grow exponentially if each calls the next twice.
    MAX_CALL_DEPTH = 100,
    MAX_CALL_NAME = 4096, // with the calls around it. It begins every name in the body
    MAX_INLINED_NODES = 1 << 20,
    MAX_INLINED_MIB = 512,          // of memory
    MAX_INLINED_CONSTANTS_GIB = 16, // beyond the functions' own: each call's copy is written out

    // Of a folder of models, in which links to folders can multiply them.
    MAX_FOLDER_ENTRIES = 1 << 18,

    // Tensors.
    MAX_RANK = 12, // of one that is run; converting takes any
    MAX_ELEMENTS_LOG2 = 40,
    MAX_DENSIFIED_GIB = 2, // of a sparse tensor
    MAX_UNPACKED_GIB = 32, // of an .npz

    // Constant folding, which leaves for run time whatever would pass these.
    MAX_FOLD_GROWTH = 1 << 18, // elements that a result may have beyond its inputs'
    MAX_FOLDED_MIB = 256,      // held at once, beyond this many times the model's files:
    MAX_FOLDED_RATIO = 8,
};
