// Making a trainer.
#include "train/trainer.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "compile/convert.h"
#include "compile/pipeline.h"

enum { DEFAULT_BATCH_SIZE = 32 };

void note_of_data(ampc_trainer *trainer, const char *format, ...) {
    char note[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
    if (map_get(&trainer->data_notes, note))
        return;
    map_put(trainer->arena, &trainer->data_notes, arena_format(trainer->arena, "%s", note),
            trainer);
    trainer_note(trainer, "%s", note);
}

static void settle_batch_size(ampc_trainer *trainer) {
    int64_t fixed = trainer->training->fixed_batch, *size = &trainer->settings.batch_size;
    if (!*size)
        *size = fixed > 1 ? fixed : DEFAULT_BATCH_SIZE;
    if (fixed && *size % fixed != 0)
        fail("%s takes exactly %" PRId64
             " rows at a time, so --batch-size must be a multiple of that",
             trainer->source->path, fixed);
    if (fixed && *size > fixed)
        trainer_note(trainer,
                     "the model's batch size is fixed at %" PRId64 ", so each batch of %" PRId64
                     " is run in parts%s",
                     fixed, *size,
                     trainer->training->statistics.count ? ", which are normalised apart" : "");
}

// A checkpoint records a plan as a rule for each node.
static void put_plan_rules(json_t *rules, const ampc_trainer *trainer) {
    Arena *scratch = scratch_arena();
    const Plan *plan = trainer->request.plan;
    for (size_t i = 0; plan && i < plan->order.count; i++) {
        const PlannedNode *planned = plan->order.items[i];
        if (planned->slots.count == 0 || !map_get(&trainer->model->names, planned->output))
            continue;
        Rule rule = {planned->slots.items[0]->is_half ? CLASS_ALLOW : CLASS_DENY, true,
                     planned->output};
        put_text(rules, NULL, rule_text(scratch, &rule));
    }
    arena_free(scratch);
}

static json_t *describe_settings(const ampc_trainer *trainer) {
    Arena *arena = trainer->arena;
    json_t *json = settings_json(arena, &trainer->settings);
    const Policy *policy = &trainer->request.policy;
    const Scaler *scaler = &trainer->scaler.scaler;
    if (scaler_is_dynamic(scaler))
        put_text(json, "loss-scale", "dynamic");
    else
        put_real(json, "loss-scale", scaler->scale);
    put_text(json, "policy", policy_types_text(arena, policy));
    json_t *rules = put_array(json, "rules");
    put_plan_rules(rules, trainer);
    for (size_t i = 0; i < policy->rules.count; i++)
        put_text(rules, NULL, rule_text(arena, &policy->rules.items[i]));
    const Settings *settings = &trainer->settings;
    for (size_t i = 0; i < settings->weight_rules.count; i++)
        put_text(rules, NULL, weight_rule_text(arena, &settings->weight_rules.items[i]));
    for (size_t i = 0; i < settings->undecayed.count; i++)
        put_text(rules, NULL, arena_format(arena, "--no-decay %s", settings->undecayed.items[i]));
    for (size_t i = 0; i < settings->adapters.targets.count; i++)
        put_text(rules, NULL,
                 arena_format(arena, "--lora-on %s", settings->adapters.targets.items[i]));
    return json;
}

static void start_state(ampc_trainer *trainer) {
    Arena *arena = trainer->arena;
    const Settings *settings = &trainer->settings;
    trainer->parameters = flat_new(arena, trainer->training->parameters);
    trainer->statistics = flat_new(arena, trainer->training->statistics);
    trainer->gradient_watch.has_had_gradient =
        NEW_ARRAY(arena, bool, trainer->parameters.weights.count);
    trainer->gradients = flat_vector(arena, &trainer->parameters);
    trainer->pending_statistics = flat_vector(arena, &trainer->statistics);
    trainer->next_statistics = flat_vector(arena, &trainer->statistics);
    trainer->optimizer = optimizer_new(arena, settings->update, trainer->parameters.count);
    const FlatWeights *flat = &trainer->parameters;
    for (size_t i = 0; i < flat->weights.count; i++)
        if (flat->weights.items[i].is_undecayed)
            optimizer_spare(arena, &trainer->optimizer, flat->offsets[i],
                            flat->offsets[i] + shape_count(&flat->weights.items[i].shape));
    if (settings->keeps_best)
        trainer->best = (Best){flat_vector(arena, flat), flat_vector(arena, &trainer->statistics)};
    trainer->schedule = settings_schedule(settings);
    trainer->scaler.scaler = scaler_new(settings_scale_rule(settings, &trainer->request.policy));
    trainer->place = (Place){.seed = settings->seed, .loss = NAN};
    trainer->planned_steps = settings->steps;
    trainer->validation = (Scores){NAN, NAN};
    trainer->rate_watch = (RateWatch){.is_open = true, .usual_loss = NAN};
}

// One command line can then be run again and again, even if it was killed before its first
// checkpoint.
static const Checkpoint *open_resumed(Arena *arena, ampc_trainer *trainer) {
    const char *path = trainer->settings.resume, *checkpoint = trainer->settings.checkpoint;
    if (!path)
        return NULL;
    if (!checkpoint || !same(path_absolute(arena, path), path_absolute(arena, checkpoint)) ||
        access(path, F_OK) == 0)
        return checkpoint_open(arena, trainer, path);
    trainer_note(trainer, "%s does not exist yet, so training starts at step 1", path);
    return NULL;
}

ampc_trainer *trainer_new(const ampc_model *model, const ampc_options *options) {
    Arena *arena = scratch_arena();
    ampc_trainer *trainer = NEW(arena, ampc_trainer);
    trainer->arena = arena;
    trainer->options = (ampc_options){.threads = options->threads,
                                      .allowance = options->allowance,
                                      .poll = options->poll,
                                      .progress = options->progress,
                                      .wants_advice = options->wants_advice,
                                      .note = options->note,
                                      .note_user = options->note_user,
                                      .training.on_step = options->training.on_step,
                                      .training.step_user = options->training.step_user};
    const TrainingOptions *given = &options->training;
    trainer->ranks = (Ranks){given->rank, given->other_ranks, given->reduce, given->reduce_user};
    trainer->settings = settings_read(arena, options);
    if (trainer->settings.loss < 0)
        fail_as(STATUS_USAGE,
                "no loss is given: choose mse, cross-entropy, next-token, bce or model");

    ampc_model *copy = model_handle_new(model->path);
    model_hold(copy->arena, model);
    Subject subject;
    subject_open_text(&subject, model->path);
    copy->ir = trainer->model = model_working_copy(copy->arena, model->ir);
    subject_close(&subject);
    arena_move(copy->arena, NULL);
    model_adopt(arena, copy);
    trainer->source = model;
    trainer->copy = copy;
    trainer->files = (Claims){arena, &model->files};
    conversion_claim_inputs(&trainer->files, model->ir, options);
    training_claim_files(&trainer->files, &trainer->settings);

    Arena *scratch = scratch_arena();
    const Checkpoint *resumed = open_resumed(scratch, trainer);
    build_graphs(trainer, options, resumed);
    settle_batch_size(trainer);
    start_state(trainer);
    trainer->settings_json = describe_settings(trainer);
    if (resumed)
        checkpoint_read(trainer, resumed);
    arena_free(scratch);
    arena_move(arena, NULL);
    return trainer;
}
