#include "train/ranks.h"

#include "base/budget.h"
#include "runtime/optim/vectors.h"

static void reduce(Ranks *ranks, void *elements, size_t count, DType dtype) {
    if (!ranks->others)
        return;
    double start = clock_seconds();
    int result = ranks->reduce(ranks->user, elements, count, (ampc_dtype)dtype);
    if (result != 0)
        fail_as(STATUS_IO, "the sum over the ranks failed with code %d", result);
    ranks->seconds += clock_seconds() - start;
    ranks->bytes += count * dtype_size(dtype);
}

void ranks_sum(Ranks *ranks, double *numbers, size_t count) {
    reduce(ranks, numbers, count, DTYPE_F64);
}

bool ranks_any(Ranks *ranks, bool vote) {
    double votes = vote;
    ranks_sum(ranks, &votes, 1);
    return votes > 0;
}

void ranks_sum_vector(Ranks *ranks, float *vector, int64_t count, float share, DType dtype) {
    // Long enough to hide a network's latency, and short enough to stay in the cache between the
    // passes over it.
    enum { BUCKET = 1 << 20 };
    Arena *scratch = scratch_arena();
    void *halves = dtype == DTYPE_F32 ? NULL : arena_buffer(scratch, BUCKET, dtype_size(dtype));
    for (int64_t done = 0; done < count; done += BUCKET) {
        float *bucket = vector + done;
        size_t size = (size_t)MIN(count - done, BUCKET);
        vector_scale(bucket, (int64_t)size, share);
        if (halves)
            half_narrow(half_format(dtype), halves, bucket, size);
        reduce(ranks, halves ? halves : bucket, size, dtype);
        if (halves)
            half_widen(half_format(dtype), bucket, halves, size);
    }
    arena_free(scratch);
}

// A sum to which one rank alone adds anything is a broadcast.
const char *ranks_first_text(Arena *arena, Ranks *ranks, const char *text) {
    int count = ranks->others + 1, speaker = 0;
    double *sizes = NEW_ARRAY(arena, double, count);
    sizes[ranks->rank] = text ? (double)strlen(text) + 1 : 0;
    ranks_sum(ranks, sizes, (size_t)count);
    while (speaker < count && sizes[speaker] == 0)
        speaker++;
    if (speaker == count)
        return NULL;
    size_t size = (size_t)sizes[speaker];
    double *codes = NEW_ARRAY(arena, double, size);
    for (size_t i = 0; text && speaker == ranks->rank && i < size; i++)
        codes[i] = (unsigned char)text[i];
    ranks_sum(ranks, codes, size);
    unsigned char *result = NEW_ARRAY(arena, unsigned char, size + 1);
    for (size_t i = 0; i < size; i++)
        result[i] = (unsigned char)codes[i];
    return (const char *)result;
}
