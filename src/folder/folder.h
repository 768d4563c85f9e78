// Converting a folder of models that work together, such as an encoder and its decoders.
#pragma once

#include "base/json.h"
#include "folder/contents.h"

// Writes the output folder, whole or not at all, and returns its JSON report from malloc().
char *convert_folder(const char *path, const char *output, const ampc_options *options);

// Its steps.

// Gives each model the rules, the globs and the data that concern it. Fails if one concerns none.
void share_options(const Contents *contents, const ampc_options *options);

// An input or an output of one of the models.
typedef struct {
    size_t model, index;
    bool is_input;
} PortId;
// An output that a pipeline feeds to an input.
typedef struct {
    PortId from, to;
} Connection;
typedef VEC(Connection) Connections;

// Where the options make one end of a connection half, adds the other ends to them.
Connections fit_interfaces(const Contents *contents, const ampc_options *options);

// What a model's ports have become.
typedef struct {
    const ampc_dtype *inputs, *outputs;
} PortTypes;
PortTypes port_types_of(Arena *arena, const Member *member, const ampc_model *mixed);
// Fails unless both ends of each connection have one type. There is a result for each model.
void require_fit(const Contents *contents, Connections connections, const PortTypes *results);
