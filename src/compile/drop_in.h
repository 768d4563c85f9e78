// What a stand-in for onnxconverter-common needs besides literal rules.
#pragma once

#include "compile/options.h"

// Fails under "refuse-half" if the model holds fp16, and notes each "block-node" and "keep-io"
// that names nothing.
void drop_in_check(const Model *model, const ampc_options *options);
