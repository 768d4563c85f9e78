// Recognising the files that people mistake for ONNX.
#pragma once

#include "base/input_file.h"

// Each fails with what the file is and what to do about it, or returns.
void refuse_foreign_model(Bytes file);
// For any file: what a clone or a download leaves in the place of the real thing.
void refuse_stand_in(Bytes file);
