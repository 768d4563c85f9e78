// Converting without data, by measuring on inputs that are made up.
#pragma once

#include "compile/convert.h"

// It never fails the conversion. Where it cannot run, or would cost too much, it sends a note and
// leaves the conversion as it was.
Measurer probe;
