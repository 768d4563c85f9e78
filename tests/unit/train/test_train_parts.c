// The parts of training that need no model.
#include <math.h>

#include "api/api.h"
#include "base/parallel.h"
#include "runtime/optim/vectors.h"
#include "support.h"
#include "train/rows.h"

static ampc_scaler *scaler_with(const char *const *settings) {
    ampc_options *options = NULL;
    ampc_scaler *scaler = NULL;
    cr_assert_eq(ampc_options_new(&options, NULL), AMPC_OK);
    for (; *settings; settings += 2)
        cr_assert_eq(ampc_options_set(options, settings[0], settings[1], NULL), AMPC_OK);
    cr_assert_eq(ampc_scaler_new(options, &scaler, NULL), AMPC_OK);
    ampc_options_free(options);
    return scaler;
}
#define SCALER(...) scaler_with((const char *const[]){__VA_ARGS__, NULL})

TEST(scaler, grows_after_2000_good_steps_by_default) {
    ampc_scaler *scaler = NULL;
    cr_assert_eq(ampc_scaler_new(NULL, &scaler, NULL), AMPC_OK);
    for (int i = 0; i < 1999; i++)
        ampc_scaler_adjust(scaler, 1);
    cr_assert(ampc_scaler_value(scaler) == 65536 && ampc_scaler_good_steps(scaler) == 1999);
    ampc_scaler_adjust(scaler, 1);
    cr_assert(ampc_scaler_value(scaler) == 131072 && ampc_scaler_good_steps(scaler) == 0);
    ampc_scaler_free(scaler);
}

TEST(scaler, stays_within_its_bounds_and_counts_anew_after_overflow) {
    static const struct {
        int finite;
        double scale;
        int64_t good_steps;
    } STEPS[] = {{1, 8, 1},  {0, 3, 0},  {0, 3, 0},  {1, 3, 1},  {1, 12, 0},
                 {1, 12, 1}, {1, 20, 0}, {1, 20, 1}, {1, 20, 0}, {0, 5, 0}};
    ampc_scaler *scaler = SCALER("initial-scale", "8", "scale-factor", "4", "scale-period", "2",
                                 "min-scale", "3", "max-scale", "20");
    for (size_t i = 0; i < COUNT_OF(STEPS); i++) {
        ampc_scaler_adjust(scaler, STEPS[i].finite);
        cr_assert_eq(ampc_scaler_value(scaler), STEPS[i].scale, "step %zu", i);
        cr_assert_eq(ampc_scaler_good_steps(scaler), STEPS[i].good_steps, "step %zu", i);
        cr_assert_eq(ampc_scaler_overflowed(scaler), !STEPS[i].finite);
    }
    ampc_scaler_free(scaler);
}

TEST(scaler, scales_within_a_type_and_unscales_into_fp32) {
    ampc_scaler *scaler = SCALER("loss-scale", "1024");
    ampc_scaler_adjust(scaler, 0);
    uint16_t halves[] = {1, half_from_float(HALF_FP16, 100)}; // the least fp16, and one to overflow
    const ampc_tensor given[] = {{"h", AMPC_FP16, 1, (int64_t[]){2}, halves},
                                 {"i", AMPC_INT32, 0, NULL, &(int32_t){7}}};
    ampc_tensors *scaled = NULL, *unscaled = NULL;
    cr_assert_eq(ampc_scaler_scale(scaler, given, 2, &scaled, NULL), AMPC_OK);
    cr_assert_eq(ampc_scaler_unscale(scaler, given, 2, &unscaled, NULL), AMPC_OK);
    const ampc_tensor *up = ampc_tensors_items(scaled), *down = ampc_tensors_items(unscaled);
    cr_assert(up[0].dtype == AMPC_FP16 && down[0].dtype == AMPC_FP32 && same(up[0].name, "h"));
    cr_assert_arr_eq(up[0].data, ((uint16_t[]){1024, 0x7c00}), sizeof halves);
    cr_assert_arr_eq(down[0].data, ((float[]){0x1p-34f, 100.0f / 1024}), 2 * sizeof(float));
    cr_assert(*(const int32_t *)up[1].data == 7 && *(const int32_t *)down[1].data == 7);
    int before = 0, after = 1;
    cr_assert_eq(ampc_tensors_all_finite(given, 2, &before, NULL), AMPC_OK);
    cr_assert_eq(ampc_tensors_all_finite(up, 2, &after, NULL), AMPC_OK);
    cr_assert(before && !after);
    ampc_tensors_free(scaled);
    ampc_tensors_free(unscaled);
    ampc_scaler_free(scaler);
}

TEST(casts, round_floats_and_leave_integers) {
    const ampc_tensor item = {NULL, AMPC_FP64, 0, NULL, &(double){1e300}};
    const ampc_tensor given[] = {{"f", AMPC_FP32, 0, NULL, &(float){257}},
                                 {"i", AMPC_INT64, 0, NULL, &(int64_t){INT64_MAX}},
                                 {"s", AMPC_FP64, 1, (int64_t[]){1}, &item, AMPC_SEQUENCE}};
    ampc_tensors *result = NULL;
    cr_assert_eq(ampc_tensors_cast(given, 3, AMPC_INT8, &result, NULL), AMPC_USAGE);
    cr_assert_eq(ampc_tensors_cast(given, 3, AMPC_BF16, &result, NULL), AMPC_OK);
    const ampc_tensor *cast = ampc_tensors_items(result);
    cr_assert(cast[0].dtype == AMPC_BF16 && cast[1].dtype == AMPC_INT64);
    cr_assert_eq(half_to_float(HALF_BF16, *(const uint16_t *)cast[0].data), 256);
    cr_assert_eq(*(const int64_t *)cast[1].data, INT64_MAX);
    int before = 0, after = 1;
    cr_assert_eq(ampc_tensors_all_finite(given, 3, &before, NULL), AMPC_OK);
    cr_assert_eq(ampc_tensors_all_finite(cast, 3, &after, NULL), AMPC_OK);
    cr_assert(before && !after);
    ampc_tensors_free(result);
}

TEST(vectors, norm_ignores_threads_and_sees_any_element) {
    enum { COUNT = 300007 };
    float *vector = NEW_ARRAY(arena, float, COUNT);
    double squares = 0;
    for (int i = 0; i < COUNT; i++) {
        vector[i] = 1e30f * sinf((float)i); // whose squares overflow unless they are unscaled first
        squares += (double)vector[i] * vector[i];
    }
    parallel_set_threads(1);
    double norm = vector_norm(vector, COUNT, 1e-30f);
    cr_assert_float_eq(norm / (sqrt(squares) * 1e-30), 1, 1e-6);
    parallel_set_threads(3);
    cr_assert_eq(vector_norm(vector, COUNT, 1e-30f), norm);
    vector[COUNT - 1] = INFINITY;
    cr_assert(!isfinite(vector_norm(vector, COUNT, 1e-30f)));
}

TEST(rows, shares_cover_a_batch_in_whole_units) {
    for (int64_t count = 0; count <= 30; count += 3) {
        int64_t next = 5;
        for (int64_t part = 0; part < 4; part++) {
            Selection share = selection_share((Selection){NULL, 5, count}, part, 4, 3);
            cr_assert(share.first == next && share.count % 3 == 0 && share.count <= count / 4 + 3);
            next += share.count;
        }
        cr_assert_eq(next, 5 + count);
    }
}

TEST(rows, every_order_is_as_likely) {
    int seen[9] = {0};
    for (uint64_t key = 0; key < 6000; key++) {
        int64_t order[3];
        rows_shuffle(order, 3, key);
        seen[3 * order[0] + order[1]]++;
    }
    for (int i = 0; i < 9; i++)
        cr_assert(i % 4 == 0 ? seen[i] == 0 : seen[i] > 880 && seen[i] < 1120);
}
