// onnxruntime's attentions take a mask whose rank says what it means, and ranks are unknown until a
// graph runs. So one operator reads all its forms.
#pragma once

#include "ops/op.h"

// From the int32 mask and the list [batch, queries, keys] to whether each key is hidden, as
// [batch, 1, queries or 1, keys].
extern const OpDef op_HiddenKeys;
