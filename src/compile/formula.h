// The arithmetic that exporters write in the name of a free size: "past + 1", "(s1//2) + 1",
// "Max(1, 2*s0)", "floor(height/2 - 1/2)". It is Python's, with SymPy's and PyTorch's functions.
#pragma once

#include <stdbool.h>

// The name is valid until it returns.
typedef double NameValue(void *context, const char *name);

// Returns false if the text is no formula. The value may be a fraction, or not finite.
bool formula_evaluate(const char *text, NameValue *value_of, void *context, double *value);
