#include "train/log.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/input_file.h"
#include "base/output_file.h"

struct StepLog {
    const char *path;
    int descriptor;
    bool is_direct;
};

static int64_t step_of_line(const uint8_t *line, size_t size) {
    json_t *json = json_loadb((const char *)line, size, 0, NULL);
    int64_t step = json_integer_value(json_object_get(json, "step"));
    json_decref(json);
    return step;
}

static size_t size_through_step(const char *path, int64_t last) {
    Arena *scratch = scratch_arena();
    Bytes bytes = input_file_open(scratch, path)->bytes;
    size_t size = 0;
    while (size < bytes.size) {
        const uint8_t *line = bytes.data + size, *end = memchr(line, '\n', bytes.size - size);
        int64_t step = end ? step_of_line(line, (size_t)(end - line)) : 0;
        if (step < 1 || step > last)
            break;
        size = (size_t)(end + 1 - bytes.data);
    }
    arena_free(scratch);
    return size;
}

StepLog *step_log_open(Arena *arena, const char *path, int64_t steps) {
    StepLog *log = NEW(arena, StepLog);
    *log = (StepLog){path, output_path_append(arena, path), output_path_is_direct(path)};
    if (!log->is_direct &&
        ftruncate(log->descriptor, steps ? (off_t)size_through_step(path, steps) : 0) != 0)
        fail_errno("cannot write %s", path);
    return log;
}

static json_t *step_json(Arena *arena, const ampc_step *step) {
    json_t *line = json_own(arena, json_object());
    put_integer(line, "step", step->step);
    put_real(line, "loss", step->loss);
    put_real(line, "scale", step->scale);
    put_json(line, "skipped", json_boolean(step->skipped));
    put_real(line, "lr", step->learning_rate);
    if (step->overflow)
        put_text(line, "overflow", step->overflow);
    if (!isnan(step->validation_loss))
        put_real(line, "validation_loss", step->validation_loss);
    if (!isnan(step->validation_accuracy))
        put_real(line, "validation_accuracy", step->validation_accuracy);
    return line;
}

void step_log_add(StepLog *log, const ampc_step *step) {
    if (!log)
        return;
    Arena *scratch = scratch_arena();
    const char *line = json_line(scratch, step_json(scratch, step), JSON_REAL_PRECISION(15));
    for (const char *rest = arena_format(scratch, "%s\n", line); *rest;) {
        ssize_t written = write(log->descriptor, rest, strlen(rest));
        if (written < 0 && errno != EINTR)
            fail_errno("cannot write %s", log->path);
        rest += MAX(written, 0);
    }
    arena_free(scratch);
}

void step_log_sync(StepLog *log) {
    if (log && !log->is_direct && fdatasync(log->descriptor) != 0 && errno != EINVAL)
        fail_errno("cannot write %s", log->path);
}
