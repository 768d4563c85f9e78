// From a trainer's model and settings to the graphs that it runs.
#include "compile/convert.h"
#include "compile/input_kinds.h"
#include "train/trainer.h"

static const Plan *saved_plan(const ampc_trainer *trainer, const ampc_options *options) {
    if (!options->plan_path) {
        note_later_opset(trainer->source->ir, options);
        return NULL;
    }
    Subject subject;
    subject_open_text(&subject, trainer->source->path);
    const Plan *plan = plan_for_training(trainer->arena, trainer->source, options);
    subject_close(&subject);
    return plan;
}

static Policy own_policy(Arena *arena, const Policy *given) {
    Policy policy = policy_types_alone(given);
    for (size_t i = 0; i < given->rules.count; i++) {
        Rule rule = given->rules.items[i];
        rule.pattern = arena_format(arena, "%s", rule.pattern);
        PUSH(arena, policy.rules, rule);
    }
    return policy;
}

static const char *padding_mask(const Graph *graph) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Declaration *input = &graph->inputs.items[i];
        if (input->rank == 2 && !input->value->initializer && input_kind(input) == INPUT_MASK)
            return input->value->name;
    }
    return NULL;
}

void build_graphs(ampc_trainer *trainer, const ampc_options *options, const Checkpoint *resumed) {
    Arena *arena = trainer->arena;
    const Settings *settings = &trainer->settings;
    const Plan *plan = saved_plan(trainer, options);
    trainer->request =
        (TrainingRequest){.policy = own_policy(arena, plan ? &plan->policy : &options->policy),
                          .plan = plan,
                          .arithmetic = options->arithmetic,
                          .loss = (LossKind)settings->loss,
                          .target = settings->target,
                          .loss_on = settings->loss_on,
                          .label_smoothing = settings->label_smoothing,
                          .weight_rules = settings->weight_rules,
                          .undecayed = settings->undecayed,
                          .head = {settings->classes, (Pooling)settings->pooling},
                          .adapters = settings->adapters,
                          .seed = settings->seed,
                          .keeps_merged = settings->keeps_merged,
                          .keeps_apart = settings->keeps_apart,
                          .recomputes = settings->recomputes,
                          // Both passes must have the same random operators, to draw alike.
                          .wants_outputs = settings->loss == LOSS_CUSTOM};
    if (settings->classes)
        trainer->request.head.mask = padding_mask(trainer->model->graph);
    Arena *scratch = scratch_arena();
    if (resumed)
        checkpoint_pin_weights(scratch, resumed, &trainer->request);
    Policy *policy = &trainer->request.policy;
    policy_check(policy);
    policy->is_for_running = true;
    policy->widened = plan ? policy->widened : policy_halves_to_widen(policy);
    policy->half_parameters = false;
    if (settings->asks_half_parameters)
        trainer_note(trainer, "the master weights stay in fp32, whatever the policy's p");

    Subject subject;
    subject_open_text(&subject, trainer->source->path);
    trainer->frozen.arena = arena;
    const Training *training =
        pipeline_train(arena, trainer->model, &trainer->request, &trainer->frozen);
    trainer->training = training;
    trainer->request.pinned_weights = NULL;
    arena_free(scratch);
    trainer->stepper = runner_new(arena, &training->step);
    if (trainer->settings.profiles)
        trainer->profile = NEW_ARRAY(arena, NodeProfile, training->step.model->node_count);
    trainer->evaluator = runner_new(arena, &training->evaluation);
    subject_close(&subject);
    for (size_t i = 0; i < training->notes.count; i++)
        trainer_note(trainer, "%s", training->notes.items[i]);
}
