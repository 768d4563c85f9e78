#include "generate/sample.h"

#include <inttypes.h>
#include <math.h>

#include "ops/layers/softmax.h"
#include "ops/random/generator.h"

static int64_t likeliest(const float *logits, int64_t count) {
    int64_t best = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!(logits[i] < INFINITY))
            fail_as(STATUS_OVERFLOW,
                    "the logit of token %" PRId64 " is %s; 'ampc check' finds the node at fault", i,
                    isnan(logits[i]) ? "NaN" : "infinite");
        best = logits[i] > logits[best] ? i : best;
    }
    if (logits[best] == -INFINITY)
        fail_as(STATUS_OVERFLOW, "all logits are minus infinity");
    return best;
}

// A heap of ids, from which only the few likeliest are taken. Sorting all would cost more than the
// model does.
typedef struct {
    const float *logits;
    int64_t *ids, count;
} Ranking;

static bool comes_before(const Ranking *ranking, int64_t a, int64_t b) {
    return ranking->logits[a] != ranking->logits[b] ? ranking->logits[a] > ranking->logits[b]
                                                    : a < b;
}

static void sift_down(Ranking *ranking, int64_t place, int64_t id) {
    int64_t *ids = ranking->ids;
    for (int64_t child; (child = 2 * place + 1) < ranking->count; place = child) {
        child += child + 1 < ranking->count && comes_before(ranking, ids[child + 1], ids[child]);
        if (!comes_before(ranking, ids[child], id))
            break;
        ids[place] = ids[child];
    }
    ids[place] = id;
}

static int64_t take_first(Ranking *ranking) {
    int64_t first = ranking->ids[0];
    sift_down(ranking, 0, ranking->ids[--ranking->count]);
    return first;
}

// Zeroes the weights outside the top k, and then outside the fewest that hold a share p of the
// rest.
static void keep_likeliest(Arena *arena, const Sampling *sampling, const float *logits,
                           float *weights, int64_t count, double total) {
    Ranking ranking = {logits, NEW_ARRAY(arena, int64_t, count), count};
    for (int64_t i = count - 1; i >= 0; i--)
        sift_down(&ranking, i, i);
    int64_t *order = NEW_ARRAY(arena, int64_t, count), ranked = 0, kept = 0;
    int64_t most = sampling->top_k ? MIN(sampling->top_k, count) : count;
    for (total = most < count ? 0 : total; most < count && ranked < most; ranked++)
        total += weights[order[ranked] = take_first(&ranking)];
    double enough = sampling->top_p > 0 && sampling->top_p < 1 ? sampling->top_p * total : INFINITY;
    for (double sum = 0; kept < most && sum < enough; kept++)
        sum += weights[kept < ranked ? order[kept] : take_first(&ranking)];
    for (int64_t i = kept; i < ranked; i++)
        weights[order[i]] = 0;
    for (int64_t i = 0; i < ranking.count; i++)
        weights[ranking.ids[i]] = 0;
}

int64_t choose_token(const Sampling *sampling, const float *logits, int64_t count,
                     int64_t position) {
    int64_t chosen = likeliest(logits, count);
    bool narrows = sampling->top_k || sampling->top_p > 0;
    double temperature = sampling->has_temperature ? sampling->temperature : narrows;
    if (temperature == 0)
        return chosen;
    Arena *scratch = scratch_arena();
    float *weights = arena_buffer(scratch, (size_t)count, sizeof *weights);
    for (int64_t i = 0; i < count; i++)
        weights[i] = (float)MAX((logits[i] - (double)logits[chosen]) / temperature, -1000);
    double total = row_exponentials(weights, weights, count, 0), draw = 0;
    if (narrows)
        keep_likeliest(scratch, sampling, logits, weights, count, total);
    total = 0;
    for (int64_t i = 0; i < count; i++)
        total += weights[i];
    stream_draw(stream_of_seed(sampling->seed), position, 1, &draw);
    double left = draw * total;
    for (int64_t i = 0; i < count && left >= 0; i++) {
        chosen = weights[i] > 0 ? i : chosen;
        left -= weights[i];
    }
    arena_free(scratch);
    return chosen;
}
