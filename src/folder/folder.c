#include "folder/folder.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/output_file.h"
#include "base/output_folder.h"
#include "calibrate/calibrate.h"
#include "onnx/onnx.h"
#include "probe/probe.h"
#include "report/report.h"

enum { COPY_STEP = 1 << 22 };

typedef struct {
    Arena *arena;
    const ampc_options *options;
    Contents contents;
    OutputFolder *output;
    json_t *report;
    const Member *current; // whom notes and progress are about
} Job;

static void check_options(const ampc_options *options) {
    if (options->plan_path)
        fail_as(STATUS_USAGE, "a plan is for one model, so --plan cannot be given with a folder");
    if (options->external_data)
        fail_as(STATUS_USAGE, "each model of a folder has its own data file, so --external-data "
                              "cannot name one");
    if (options->measure.samples.count)
        fail_as(STATUS_USAGE, "each model of a folder has its own inputs, so samples must come "
                              "from a folder with data named after the models");
}

static void forward_note(void *user, const char *note) {
    const Job *job = user;
    send_note(job->options, "%s: %s", job->current->name, note);
}

static void forward_progress(void *user, const char *stage, uint64_t done, uint64_t total) {
    const Job *job = user;
    char named[128];
    snprintf(named, sizeof named, "%s %s", stage, job->current->name);
    make_printable(named);
    job->options->progress.report(job->options->progress.user, named, done, total);
}

static Progress progress_of(Job *job) {
    return (Progress){job->options->progress.report ? forward_progress : NULL, job};
}

static const char *draft_path(const Job *job, const char *name) {
    return arena_format(job->arena, "%s/%s", job->output->draft, name);
}

// A file that is written over keeps its mode. So an empty one passes the member's on to the result.
static const char *reserve(const Job *job, const Member *member) {
    const char *path = draft_path(job, member->name);
    int descriptor = open(path, O_RDONLY | O_CREAT | O_EXCL | O_CLOEXEC, member->mode);
    if (descriptor < 0)
        fail_errno("cannot write %s", path);
    close(descriptor);
    return path;
}

static void copy_file(Job *job, const Member *member) {
    Arena *scratch = scratch_arena();
    Subject subject;
    subject_open_text(&subject, member->path);
    const InputFile *source = input_file_open(scratch, member->path);
    subject_close(&subject);
    OutputFile *copy = output_file_open(scratch, reserve(job, member));
    Progress progress = progress_of(job);
    progress_begin(&progress, "copying", source->bytes.size);
    for (size_t done = 0; done < source->bytes.size; done += COPY_STEP) {
        size_t size = MIN((size_t)COPY_STEP, source->bytes.size - done);
        output_file_write(copy, source->bytes.data + done, size);
        output_file_flush(copy);
        input_file_evict(source, source->bytes.data + done, size);
        progress_advance(&progress, size);
    }
    output_file_commit(copy);
    arena_free(scratch);
}

static void write_other(Job *job, const Member *member) {
    const char *path = draft_path(job, member->name);
    if (member->kind == MEMBER_FOLDER) {
        if (mkdir(path, member->mode | S_IRWXU) != 0)
            fail_errno("cannot write %s", path);
    } else if (member->kind == MEMBER_COPY) {
        copy_file(job, member);
        put_text(json_object_get(job->report, "copied"), NULL, member->name);
    } else if (member->kind == MEMBER_LINK) {
        if (symlink(member->real_path, path) != 0)
            fail_errno("cannot write %s", path);
        send_note(job->options, "%s leads out of the folder, so it stays a link to %s",
                  member->name, member->real_path);
        put_text(json_object_get(job->report, "linked"), NULL, member->name);
    } else if (member->kind == MEMBER_LEFT_OUT) {
        send_note(job->options, "left out %s, since %s", member->name, member->why_left_out);
        put_text(json_object_get(job->report, "left_out"), NULL, member->name);
    }
}

static Written write_model(Job *job, const Member *member, const ampc_model *mixed) {
    const char *data = draft_path(job, member->data_name);
    struct stat status;
    // The writer then refuses that name, but only if the model does get a data file.
    Claims claims = {job->arena};
    if (lstat(data, &status) == 0)
        claim_input(&claims, ROLE_OTHER, "is another file of the folder", data);
    bool has_data = member->model->ir->data_files.count > 0;
    Progress progress = progress_of(job);
    return onnx_write(job->arena, mixed->ir, &claims, reserve(job, member),
                      has_data ? path_basename(member->data_name) : NULL, &progress);
}

static PortTypes convert_member(Job *job, const Member *member) {
    Arena *scratch = scratch_arena();
    ampc_options options = member->options;
    options.note = forward_note;
    options.note_user = job;
    options.progress = progress_of(job);
    ampc_model *mixed =
        model_convert(member->model, &options, options_have_data(&options) ? calibrate : probe);
    model_adopt(scratch, mixed);
    Written written = write_model(job, member, mixed);

    json_t *entry = put_object(json_object_get(job->report, "models"), NULL);
    put_text(entry, "path", member->name);
    if (written.data_path)
        put_text(entry, "data", member->data_name);
    else
        put_json(entry, "data", json_null());
    if (json_object_update(entry, summary_json(scratch, mixed->conversion)))
        fail_no_memory();
    put_integer(entry, "size_after", (int64_t)written.size);
    PortTypes types = port_types_of(job->arena, member, mixed);
    arena_free(scratch);
    return types;
}

// Of the models, with a data file that several share counted once.
static void put_sizes(const Job *job) {
    int64_t before = 0, after = 0;
    Map counted = {0};
    const json_t *entries = json_object_get(job->report, "models");
    for (size_t i = 0; i < job->contents.models.count; i++) {
        const Model *ir = job->contents.models.items[i]->model->ir;
        before += (int64_t)ir->file->bytes.size;
        for (size_t j = 0; j < ir->data_files.count; j++) {
            const InputFile *data = ir->data_files.items[j];
            before += map_get(&counted, data->path) ? 0 : (int64_t)data->bytes.size;
            map_put(job->arena, &counted, data->path, &counted);
        }
        after += json_integer_value(json_object_get(json_array_get(entries, i), "size_after"));
    }
    put_integer(job->report, "size_before", before);
    put_integer(job->report, "size_after", after);
}

static void fill_draft(Job *job, Connections connections) {
    const Contents *contents = &job->contents;
    FOR_MEMBERS(member, contents) {
        job->current = member;
        write_other(job, member);
    }
    PortTypes *results = NEW_ARRAY(job->arena, PortTypes, contents->models.count);
    for (size_t i = 0; i < contents->models.count; i++) {
        job->current = contents->models.items[i];
        results[i] = convert_member(job, job->current);
    }
    require_fit(contents, connections, results);
}

// The draft will be gone when the user reads the message, which should name the output instead.
static void fill_output(Job *job, Connections connections) {
    Trap trap;
    if (setjmp(*trap_arm(&trap))) {
        char *draft = arena_format(job->arena, "%s", job->output->draft);
        make_printable(draft);
        const char *message = trap.failure.message, *found = strstr(message, draft);
        if (!found)
            fail_as(trap.failure.status, "%s", message);
        fail_as(trap.failure.status, "%.*s%s%s", (int)(found - message), message, job->output->path,
                found + strlen(draft));
    }
    fill_draft(job, connections);
    trap_disarm(&trap);
}

static void free_report(void *pointer) {
    free(*(char **)pointer);
}

char *convert_folder(const char *path, const char *output, const ampc_options *options) {
    Arena *arena = scratch_arena();
    check_options(options);
    const char *target = output_folder_target(arena, output);
    Job job = {arena, options, contents_read(arena, path, target)};
    require_nothing_lost(&job.contents, output, target);
    share_options(&job.contents, options);
    Connections connections = fit_interfaces(&job.contents, options);

    struct stat status;
    if (stat(path, &status) != 0)
        fail_errno("cannot read %s", path);
    job.output = output_folder_open(arena, output, status.st_mode & 0777);
    job.report = json_own(arena, json_object());
    static const char *const LISTS[] = {"models", "copied", "linked", "left_out"};
    for (size_t i = 0; i < COUNT_OF(LISTS); i++)
        put_array(job.report, LISTS[i]);
    fill_output(&job, connections);
    put_sizes(&job);

    // Nothing may fail once the folder is there.
    char **held = NEW(arena, char *);
    arena_defer(arena, free_report, (void *)held);
    char *report = *held = strdup(json_lines(arena, job.report));
    if (!report)
        fail_no_memory();
    require_nothing_lost(&job.contents, output, job.output->target); // it may have gained files
    budget_check();
    output_folder_commit(job.output);
    *held = NULL;
    arena_free(arena);
    return report;
}
