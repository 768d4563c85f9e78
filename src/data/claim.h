// Claiming the files that data_read() and data_write() would use.
#pragma once

#include "base/claims.h"
#include "ir/ir.h"

// Of all the samples at the path, which may be null. A folder's other files stay free.
void data_claim_inputs(Claims *claims, const char *clause, const char *path, const Graph *graph);
void data_claim_outputs(Claims *claims, const char *name, const char *path, const Graph *graph);
