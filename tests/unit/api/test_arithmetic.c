// The arithmetic's way from the options and from AMPC_POLICY to a session and a trainer.
#include <stdlib.h>

#include "compile/session.h"
#include "handles.h"
#include "train/trainer.h"

#define PRODUCT(type)                                                                              \
    "opset 26 graph (x: " type "[N,2]) { w: " type "[2,2] = {1, 2, 3, 4}"                          \
    "  y = MatMul(x, w)  return y: " type "[N,2] }"

static const struct {
    const char *environment, *option;
    Arithmetic wanted;
} CASES[] = {
    {"", NULL, ARITHMETIC_AUTO},
    {"", "fp32", ARITHMETIC_FP32},
    {"", "half", ARITHMETIC_HALF},
    {"arithmetic=half", NULL, ARITHMETIC_HALF},
    {"c=f16, arithmetic = fp32", NULL, ARITHMETIC_FP32},
    {"arithmetic=half", "auto", ARITHMETIC_AUTO},
    {"arithmetic=half", "fp32", ARITHMETIC_FP32},
};

static ampc_options *options_of_case(Arena *arena, size_t i) {
    setenv("AMPC_POLICY", CASES[i].environment, 1);
    return options_for(arena, CASES[i].option ? "arithmetic" : NULL, CASES[i].option);
}

TEST(arithmetic, reaches_a_session_of_any_model) {
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        ampc_options *options = options_of_case(arena, i);
        cr_assert_eq(session_for(arena, PRODUCT("fp32"), options)->options.arithmetic,
                     CASES[i].wanted);
        cr_assert_eq(session_for(arena, PRODUCT("fp16"), options)->options.arithmetic,
                     CASES[i].wanted);
    }
}

TEST(arithmetic, reaches_a_trainer_beside_a_policy_of_its_own) {
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        ampc_options *options = options_of_case(arena, i);
        ampc_trainer *trainer = NULL;
        ampc_error error;
        ASSERT_OK(ampc_options_set(options, "loss", "mse", &error));
        ASSERT_OK(ampc_options_set(options, "dtype", "bf16", &error));
        ASSERT_OK(ampc_trainer_new(model_for(arena, PRODUCT("fp32")), options, &trainer, &error));
        cr_assert_eq(trainer->request.arithmetic, CASES[i].wanted);
        ampc_trainer_free(trainer);
    }
}
