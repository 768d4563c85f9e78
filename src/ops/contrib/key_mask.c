#include "ops/contrib/key_mask.h"

#include <inttypes.h>

typedef enum {
    MASK_NONE,     // one number for all keys of a row, which shifts their scores alike
    MASK_LENGTHS,  // the end of each row's keys, which offsets of packed rows may follow
    MASK_RANGES,   // those ends, and then each row's start
    MASK_BY_KEY,   // [batch, keys], where a positive number shows the key
    MASK_BY_QUERY, // [batch, queries, keys]
} MaskForm;

static MaskForm form_of(const OpCall *call) {
    const Shape *mask = &call->in[0]->shape, scores = tensor_as_shape(call->in[1]);
    int64_t batch = scores.dims[0], keys = scores.dims[2];
    if (shape_equal(mask, &SHAPE(batch)) || shape_equal(mask, &SHAPE(3 * batch + 2)))
        return MASK_LENGTHS;
    if (shape_equal(mask, &SHAPE(2 * batch)))
        return MASK_RANGES;
    if (shape_equal(mask, &SHAPE(batch, keys)))
        return MASK_BY_KEY;
    if (shape_equal(mask, &scores))
        return MASK_BY_QUERY;
    if (shape_equal(mask, &SHAPE(batch, 1)) || shape_equal(mask, &SHAPE(1, 1)))
        return MASK_NONE;
    fail("a mask of shape %s does not fit %" PRId64 " rows of %" PRId64 " queries and %" PRId64
         " keys",
         shape_text(mask).chars, batch, scores.dims[1], keys);
}

static void shape_hidden_keys(const OpCall *call) {
    Shape scores = tensor_as_shape(call->in[1]);
    int64_t queries = form_of(call) == MASK_BY_QUERY ? scores.dims[1] : 1;
    call->out[0]->shape = SHAPE(scores.dims[0], 1, queries, scores.dims[2]);
}

static void run_hidden_keys(const OpCall *call) {
    MaskForm form = form_of(call);
    const int32_t *mask = call->in[0]->data;
    uint8_t *is_hidden = call->out[0]->data;
    int64_t batch = call->out[0]->shape.dims[0], keys = call->out[0]->shape.dims[3];
    for (int64_t i = 0, count = tensor_count(call->out[0]); i < count; i++) {
        int64_t row = i / keys, key = i % keys;
        if (form >= MASK_BY_KEY)
            is_hidden[i] = mask[i] <= 0;
        else
            is_hidden[i] = form != MASK_NONE &&
                           (key >= mask[row] || (form == MASK_RANGES && key < mask[batch + row]));
    }
}

const OpDef op_HiddenKeys = {AMPC_OP("HiddenKeys", "CB", "D"), .shape = shape_hidden_keys,
                             .shape_inputs = INPUT(1), .run = run_hidden_keys};
