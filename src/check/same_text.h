// For how many tokens two decoders write the same text.
#pragma once

#include "check/comparison.h"

// Adds "generation", which is null unless the original is a decoder with a cache.
void put_same_text(json_t *report, const Comparison *comparison);
