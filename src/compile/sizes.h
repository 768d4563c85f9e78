// Choosing shapes for inputs that are made up, so that all their sizes agree.
#pragma once

#include "compile/options.h"

typedef struct {
    // By input. Null for one that declares no shape, or may be omitted, unless the user gave one.
    const Shape **shapes;
    // The switch of a merged decoder whose cache is empty, which must be false; else null.
    const Value *switched_off;
} InputShapes;

// Takes what the user gave, and the sizes that follow from that, from formulas such as
// "past + sequence" and from what decoders need. Any other size is as in the `usual` shape of the
// first input that has it. Without those, it is 1 if it leads that shape, and else 64.
InputShapes choose_shapes(Arena *arena, const Graph *graph, const NamedShape *given, size_t count,
                          const Shape *usual);
