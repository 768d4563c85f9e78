#include "check/recording.h"

#include "ops/op.h"

// In elements: for all values together, and at least and at most for one.
enum { ROOM = 1 << 26, LEAST_ROOM = 1 << 12, MOST_ROOM = 1 << 20, TAKE_OVERHEAD = 8 };

typedef struct {
    int64_t count, kept;
    float *elements;
} Take;

typedef struct {
    VEC(Take) takes; // a value in a loop has one for each turn, while there is room
    int64_t used;
} Track;

struct Recording {
    Arena *arena;
    Track *tracks; // by the source's value id
    size_t count;
    int64_t room; // of a track
};

// One from each stretch, and not at the same offset, which might always hit one channel.
static int64_t position(const Take *take, int64_t i) {
    int64_t stretch = take->count / take->kept;
    uint64_t scatter = ((uint64_t)i * 0x9e3779b97f4a7c15) >> 32;
    return stretch == 1 ? i * take->count / take->kept
                        : i * stretch + (int64_t)(scatter % (uint64_t)stretch);
}

static void record(Recording *recording, const Value *value, const Tensor *tensor) {
    if (value->id >= recording->count || tensor->kind != TENSOR_DENSE)
        return;
    Track *track = &recording->tracks[value->id];
    int64_t left = recording->room - track->used, count = tensor_count(tensor);
    int64_t allowance = value->graph->owner ? left / 4 : left;
    if (allowance <= 0)
        return;
    Take take = {count, MIN(count, allowance)};
    take.elements = NEW_ARRAY(recording->arena, float, take.kept);
    Arena *scratch = scratch_arena();
    const float *elements = tensor_retyped(scratch, tensor, DTYPE_F32).data;
    for (int64_t i = 0; i < take.kept; i++)
        take.elements[i] = elements[position(&take, i)];
    arena_free(scratch);
    PUSH(recording->arena, track->takes, take);
    track->used += take.kept + TAKE_OVERHEAD;
}

static void watch(void *context, const Node *node, const Tensor *tensors) {
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            record(context, node->outputs[i], &tensors[node->outputs[i]->id]);
}

Recording *recording_new(Arena *arena, const StrictModel *strict, NamedTensors inputs) {
    size_t count = strict->source->value_count;
    int64_t room = ROOM / ((int64_t)strict->source->node_count + 1);
    Recording *recording = NEW(arena, Recording);
    *recording = (Recording){arena, NEW_ARRAY(arena, Track, count), count,
                             MIN(MAX(room, LEAST_ROOM), MOST_ROOM)};
    Arena *scratch = scratch_arena();
    Outcome outcome = strict_model_run(scratch, strict, inputs, &(Watcher){watch, recording});
    const Graph *graph = strict->prepared->graph;
    for (size_t i = 0; i < graph->inputs.count; i++)
        record(recording, graph->inputs.items[i].value, &outcome.inputs[i]);
    arena_free(scratch);
    return recording;
}

// A cast from fp32 to fp32 never runs, so it has the record of its input.
static const Track *track_of(const Recording *recording, const Value *value) {
    while (!recording->tracks[value->id].takes.count && value->producer &&
           op_has(value->producer, OP_CONVERTS) && value->type.dtype == DTYPE_F32)
        value = node_input(value->producer, 0);
    return &recording->tracks[value->id];
}

bool recording_compare(const Recording *recording, const Value *value, size_t run,
                       const float *elements, int64_t count, Difference *difference) {
    const Track *track = value ? track_of(recording, value) : NULL;
    if (!track || run >= track->takes.count)
        return false;
    const Take *take = &track->takes.items[run];
    difference->shapes_differ |= take->count != count;
    for (int64_t i = 0; take->count == count && i < take->kept; i++) {
        float result = elements[position(take, i)];
        if (!both_are_masked(result, take->elements[i]))
            difference_add(difference, result, take->elements[i]);
    }
    return true;
}
