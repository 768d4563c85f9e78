// Reading and writing ONNX models.
#pragma once

#include "base/claims.h"
#include "base/progress.h"
#include "ir/ir.h"

// The model with its nodes sorted and its names resolved. Initializers and declared inputs are
// typed; other values are not. Weights stay in the mapped files. Failures begin with the path.
Model *onnx_read(Arena *arena, const char *path);
// The same for bytes that outlive the model, which can have no external data.
Model *onnx_read_bytes(Arena *arena, const char *name, Bytes bytes);

// The oldest opset of the standard domain that the reader accepts.
enum { OLDEST_OPSET = 7 };

typedef struct {
    uint64_t size;         // of the model and its data file together
    const char *data_path; // null if there is no data file
} Written;

// Streams the model to `path`, whole or not at all. Weights go to a data file beside it if
// `data_name` names one, if the model was read with one, or if it would be over 2 GB. Neither
// file may be one that the claims hold.
Written onnx_write(Arena *arena, const Model *model, const Claims *claims, const char *path,
                   const char *data_name, Progress *progress);
// The model with all its weights, in memory from malloc().
Bytes onnx_write_bytes(const Model *model, Progress *progress);

// Of a model that was read from a file.
void onnx_claim_inputs(Claims *claims, const Model *model);

// All null without a data file, and for a model that is written in place.
typedef struct {
    const char *data_name, *data;
    const char *data_link, *link_text; // a link to make, for readers of a model that is a link
} ModelPaths;

// Of a model that has a data file if `data_name` names one, or if `has_data`.
ModelPaths onnx_claim_outputs(Claims *claims, const char *name, const char *path,
                              const char *data_name, bool has_data);

const char *onnx_producer(Arena *arena, const Model *model); // its name and version, or ""

typedef struct {
    Bytes key, value;
} Property;

// Its texts last as long as the model, and end in no NUL.
typedef struct {
    Bytes producer_name, producer_version, domain, doc_string, graph_doc_string;
    bool has_version;
    int64_t version;
    VEC(Property) properties;
} Metadata;

Metadata onnx_metadata(Arena *arena, const Model *model);

// Each fails with what the file is and what to do about it, or returns.
void refuse_foreign_model(Bytes file);
// For any file: what a clone or a download leaves in the place of the real thing.
void refuse_stand_in(Bytes file);
