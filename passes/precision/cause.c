#include "passes/precision/precision.h"

static const struct {
    const char *name, *text;
} CAUSES[CAUSE_COUNT] = {
    [CAUSE_NONE] = {"none", "nothing to decide"},
    [CAUSE_ILLEGAL] = {"illegal", "ONNX allows no half type here"},
    [CAUSE_SEQUENCE] = {"sequence", "shares an fp32 sequence or optional, which cannot be cast"},
    [CAUSE_UNKNOWN_OPERATOR] = {"unknown-operator", "ampc does not know the operator"},
    [CAUSE_RULE] = {"rule", "by your rule"},
    [CAUSE_POLICY] = {"policy", "by the policy"},
    [CAUSE_INTERFACE] = {"interface", "inputs and outputs keep their types"},
    [CAUSE_ASKED] = {"asked", "asked for in half"},
    [CAUSE_ALLOW_LIST] = {"allow-list", "on the allow list"},
    [CAUSE_DENY_LIST] = {"deny-list", "on the deny list"},
    [CAUSE_SAVES_CAST] = {"saves-cast", "half saves a cast"},
    [CAUSE_SAVES_NO_CAST] = {"saves-no-cast", "half would save no cast"},
    [CAUSE_USERS] = {"users", "the type of the nodes that read it"},
    [CAUSE_SIZE] = {"size", "stored in half to save space, and cast to fp32 when used"},
    [CAUSE_RESCALE] = {"rescale", "scales by a power of two, so that a product fits half"},
    [CAUSE_TARGET] = {"target", "onnxruntime computes it well in half, and fuses it"},
    [CAUSE_OVERFLOW] = {"overflow", "a constant is too large for half"},
    [CAUSE_UNDERFLOW] = {"underflow", "a constant is too small for half"},
    [CAUSE_NEAR_ONE] = {"near-one", "a constant is too close to 1 for half"},
    [CAUSE_MASK] = {"mask",
                    "uses a constant that is too large for half, such as a mask's fill value"},
    [CAUSE_INDEX] = {"index",
                     "leads to an index, a size, a whole number, an equality, or sin or cos"},
    [CAUSE_WIDE_INTEGER] = {"wide-integer", "converts integers that half cannot hold"},
    [CAUSE_NORMALIZATION] = {"normalization",
                             "part of a norm that was exported as separate operators"},
    [CAUSE_CANCELLATION] = {"cancellation",
                            "leads to a difference of terms that may be near equal"},
    [CAUSE_LOGARITHM] = {"logarithm", "leads to a logarithm, to which the tiniest elements matter"},
    [CAUSE_LONG_SUM] = {"long-sum", "holds a sum of terms of one sign, which may overflow"},
    [CAUSE_LOOP_STATE] = {"loop-state", "updates a loop's state, where roundings add up"},
    [CAUSE_QUANTIZED] = {"quantized", "part of a quantised group, or leads to a quantiser"},
    [CAUSE_LARGE_VALUES] = {"large-values", "its values come too near the top of half's range"},
    [CAUSE_SMALL_VALUES] = {"small-values", "its values are too small for half"},
    [CAUSE_OUTPUT_ERROR] = {"output-error", "half would miss the tolerance"},
};

const char *cause_name(Cause cause) {
    return CAUSES[cause].name;
}

const char *cause_text(Cause cause) {
    return CAUSES[cause].text;
}
