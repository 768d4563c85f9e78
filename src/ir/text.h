// The IR as text, for tests and pass dumps. Line breaks mean nothing, and # starts a comment.
//
//     ir 9                                   # may be left to follow from the opset
//     opset 17
//     opset local 1
//     graph (x: fp32[N,32], go: bool[]) {    # dims are numbers, symbols or ?
//       w: fp32[32,32] = {0.5, -0.25}        # an initializer; a short list repeats to fill it
//       h: fp32 = MatMul(x, w) @project      # a type sets the value's; a shape adds value_info
//       "odd name", _ = Dropout(h, _, go)    # _ omits an input or output
//       y = If<then_branch=graph () { a = local::Leak<slope=0.1>(h)  return a },
//              else_branch=graph () { b = Softmax<axis=-1>(h)  return b }>(go)
//       return y: fp32[N,32]
//     }
//     function local::Leak<slope=0.5> (v) {  # opsets may precede the inputs; else the model's
//       r = LeakyRelu<alpha: float = $slope>(v)
//       return r
//     }
//
// An operator is `Op`, `domain::Op` or `domain::Op:overload`. An initializer that has the name of
// an input is that input's default.
//
// An attribute is 1, 1.0, "text", a tensor `fp32[2] {1, 2}`, a sparse tensor
// `fp32[9] sparse(fp32[1] {0.5}, int64[1] {4})`, a graph, `type seq(fp32)`, or a [list] of one of
// those. An empty list or a $reference states its kind: `pads: ints = []`.
#pragma once

#include "ir/ir.h"

// A long tensor that does not repeat is cut short with `...`, and so is one whose elements are
// not plain numbers. Such text can be parsed, but has lost those weights.
char *model_to_text(Arena *arena, const Model *model);

// ---- What the parser, which is in tests/unit, must agree on

// "int", "floats", "sparse_tensor"...
const char *attr_kind_word(AttrKind kind);
// The kind of a list's members, or the kind itself if it is no list.
AttrKind attr_member_kind(AttrKind kind);
// The IR version of a model whose text states none.
int64_t implied_ir_version(const Model *model);
// Whether the name may be written without quotes.
bool name_is_bare(const char *name);
size_t word_length(const char *at);
