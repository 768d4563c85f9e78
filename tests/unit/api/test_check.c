// Calibration and checks through the public functions, on samples from memory.
#include "handles.h"

static const char PRODUCT[] = "opset 26 graph (x: fp32[1, 2]) { w: fp32[2, 2] = {300, 1, 2, 400}"
                              "  y = MatMul(x, w) @product  return y: fp32[1, 2] }";

static void add_sample(ampc_options *options, float first) {
    float elements[] = {first, 1};
    ampc_tensor x = {"x", AMPC_FP32, 2, (int64_t[]){1, 2}, elements};
    ampc_error error;
    ASSERT_OK(ampc_options_add_sample(options, &x, 1, &error));
    elements[0] = 0; // it was copied
}

// Frees the mixed model first, which the check must not need.
static char *check_conversion(const ampc_model *model, const ampc_options *converting,
                              const ampc_options *checking, int *passed) {
    ampc_error error;
    ampc_model *mixed = NULL;
    ampc_check *check = NULL;
    char *report = NULL;
    ASSERT_OK(ampc_model_convert(model, converting, &mixed, &error));
    ASSERT_OK(ampc_check_new(model, mixed, checking, &check, &error));
    ampc_model_free(mixed);
    ASSERT_OK(ampc_check_report(check, &report, &error));
    *passed = ampc_check_passed(check);
    ampc_check_free(check);
    return report;
}

TEST(check, fails_without_calibration_and_passes_with_it) {
    const ampc_model *model = model_for(arena, PRODUCT);
    ampc_options *data = options_for(arena, NULL, NULL);
    add_sample(data, 1);
    add_sample(data, 1000);
    int passed = 0;
    char *report = check_conversion(model, NULL, data, &passed);
    cr_assert(!passed && strstr(report, "\"worst_sample\": \"sample 1\""), "%s", report);
    cr_assert(strstr(report, "\"deny\": \"node:product\""), "%s", report);
    ampc_text_free(report);
    ampc_text_free(check_conversion(model, data, data, &passed));
    cr_assert(passed);
}

TEST(check, an_unreachable_tolerance_has_its_own_status) {
    ampc_options *options = options_for(arena, "half-outputs", "y");
    add_sample(options, 1000);
    ampc_model *mixed = NULL;
    ampc_error error;
    ASSERT_REFUSED(AMPC_INACCURATE, "under --half-outputs",
                   ampc_model_convert(model_for(arena, PRODUCT), options, &mixed, &error));
    cr_assert_null(mixed);
}

TEST(check, can_be_cancelled) {
    const ampc_model *model = model_for(arena, PRODUCT);
    ampc_options *options = options_for(arena, NULL, NULL);
    ampc_options_cancel(options);
    ampc_check *check = NULL;
    cr_assert_eq(ampc_check_new(model, model, options, &check, NULL), AMPC_CANCELLED);
}

TEST(check, refuses_unsound_arguments) {
    const ampc_model *model = model_for(arena, PRODUCT);
    ampc_options *options = options_for(arena, NULL, NULL);
    ampc_tensor x = {"x", AMPC_FP32, 2, (int64_t[]){1, 2}, NULL};
    ampc_check *check = NULL;
    ampc_error error;
    ASSERT_REFUSED(AMPC_USAGE, "input 'x': its data is null",
                   ampc_options_add_sample(options, &x, 1, &error));
    ASSERT_REFUSED(AMPC_USAGE, "'mixed' is null",
                   ampc_check_new(model, NULL, NULL, &check, &error));
    ASSERT_REFUSED(AMPC_USAGE, "not converted",
                   ampc_model_save_page(model, "x.html", NULL, &error));
    cr_assert(!ampc_check_passed(NULL));
    ampc_check_free(NULL);
}
