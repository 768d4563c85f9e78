// NonMaxSuppression. Every class of every image is a separate contest between the image's boxes.
#include <math.h>

#include "base/parallel.h"
#include "ops/movement/arguments.h"
#include "ops/movement/ranking.h"
#include "ops/op.h"

typedef struct {
    float low[2], high[2], area;
} Box;

static Box box_from(const float *values, bool is_centred) {
    Box box = {.area = 1};
    for (int i = 0; i < 2; i++) {
        box.low[i] = is_centred ? values[i] - values[i + 2] / 2 : MIN(values[i], values[i + 2]);
        box.high[i] = is_centred ? values[i] + values[i + 2] / 2 : MAX(values[i], values[i + 2]);
        box.area *= box.high[i] - box.low[i];
    }
    return box;
}

static bool overlaps_any(const Box *box, const Box *others, int64_t count, float threshold) {
    for (const Box *other = others; other < others + count; other++) {
        float height = MIN(box->high[0], other->high[0]) - MAX(box->low[0], other->low[0]);
        float width = MIN(box->high[1], other->high[1]) - MAX(box->low[1], other->low[1]);
        float shared = height * width;
        if (height > 0 && width > 0 && shared / (box->area + other->area - shared) > threshold)
            return true;
    }
    return false;
}

typedef struct {
    const float *boxes, *scores;
    int64_t box_count, classes, most;
    bool is_centred, has_score_threshold;
    float overlap_threshold, score_threshold;
    int64_t *winners; // [contest][most]
    int64_t *winner_counts;
} Suppression;

static int64_t rank_candidates(const Suppression *job, const float *scores, Ranked *ranked) {
    int64_t count = 0;
    for (int64_t i = 0; i < job->box_count; i++) {
        if (job->has_score_threshold && !(scores[i] > job->score_threshold))
            continue;
        uint64_t key;
        order_keys(&key, DTYPE_F32, &scores[i], 1);
        ranked[count++] = (Ranked){~key, i};
    }
    sort_least(ranked, count, count);
    return count;
}

static void hold_contests(void *context, int64_t begin, int64_t end) {
    const Suppression *job = context;
    Arena *arena = scratch_arena();
    Ranked *ranked = arena_buffer(arena, (size_t)job->box_count, sizeof *ranked);
    Box *kept = arena_buffer(arena, (size_t)job->most, sizeof *kept);
    for (int64_t contest = begin; contest < end; contest++) {
        const float *boxes = job->boxes + contest / job->classes * job->box_count * 4;
        int64_t candidates = rank_candidates(job, job->scores + contest * job->box_count, ranked);
        int64_t count = 0;
        for (int64_t i = 0; i < candidates && count < job->most; i++) {
            kept[count] = box_from(boxes + ranked[i].index * 4, job->is_centred);
            if (!overlaps_any(&kept[count], kept, count, job->overlap_threshold))
                job->winners[contest * job->most + count++] = ranked[i].index;
        }
        job->winner_counts[contest] = count;
    }
    arena_free(arena);
}

static double scalar_or_zero(const Tensor *scalar, const char *name) {
    if (!scalar)
        return 0;
    require_count(scalar, name, 1);
    return tensor_real(scalar, 0);
}

static Suppression read_suppression(const OpCall *call) {
    const Tensor *boxes = call->in[0], *scores = call->in[1];
    require_rank(scores, "scores", 3);
    const int64_t *dims = scores->shape.dims;
    require_shape(boxes, "boxes", SHAPE(dims[0], dims[2], 4));
    double most = scalar_or_zero(call->in[2], "max_output_boxes_per_class");
    Suppression job = {.boxes = boxes->data,
                       .scores = scores->data,
                       .box_count = dims[2],
                       .classes = dims[1],
                       .most = (int64_t)fmin(fmax(most, 0), (double)dims[2]),
                       .is_centred = attr_int(call->node, "center_point_box", 0),
                       .has_score_threshold = call->in[4],
                       .overlap_threshold = (float)scalar_or_zero(call->in[3], "iou_threshold"),
                       .score_threshold = (float)scalar_or_zero(call->in[4], "score_threshold")};
    if (!(job.overlap_threshold >= 0 && job.overlap_threshold <= 1))
        fail("'iou_threshold' must be between 0 and 1, but is %g", job.overlap_threshold);
    return job;
}

static void non_max_suppression_run(const OpCall *call) {
    Suppression job = read_suppression(call);
    int64_t contests = job.most > 0 ? shape_span(&call->in[1]->shape, 0, 2) : 0, total = 0;
    job.winners = arena_buffer(call->scratch, (size_t)(contests * job.most), sizeof(int64_t));
    job.winner_counts = NEW_ARRAY(call->scratch, int64_t, contests);
    parallel_for(contests, grain_for(job.box_count), hold_contests, &job);

    for (int64_t contest = 0; contest < contests; contest++)
        total += job.winner_counts[contest];
    int64_t *selected = call_output(call, 0, SHAPE(total, 3));
    for (int64_t contest = 0; contest < contests; contest++) {
        for (int64_t i = 0; i < job.winner_counts[contest]; i++) {
            *selected++ = contest / job.classes;
            *selected++ = contest % job.classes;
            *selected++ = job.winners[contest * job.most + i];
        }
    }
}

const OpDef op_NonMaxSuppression = {"NonMaxSuppression", .precision = CLASS_DENY,
                                    .exact_inputs = ALL_INPUTS, .run = non_max_suppression_run};
