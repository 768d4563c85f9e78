// ampc train: fine-tune a model on data, and write it with the trained weights.
#include <signal.h>
#include <time.h>

#include "cli.h"
#include "process_group.h"

typedef struct {
    const Arguments *arguments;
    ProcessGroup group;
    bool is_quiet;
    ampc_trainer *trainer;
    ampc_dataset *data, *validation;
    size_t warnings; // that have been printed
    bool was_stopped;
} TrainRun;

static volatile sig_atomic_t caught_signal;

// A second Ctrl-C does not wait for the checkpoint. But wrappers such as timeout(1) send one signal
// twice.
static void catch_signal(int number) {
    static time_t first;
    if (!caught_signal)
        first = time(NULL);
    if (number == SIGINT && time(NULL) > first + 1) {
        signal(number, SIG_DFL);
        raise(number);
    }
    caught_signal = number;
}

static void handle_signals(void (*handler)(int)) {
    static const int NUMBERS[] = {SIGINT, SIGTERM};
    for (size_t i = 0; i < sizeof NUMBERS / sizeof *NUMBERS; i++)
        sigaction(NUMBERS[i], &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART},
                  NULL);
}

static int on_step(void *user, const ampc_step *step) {
    TrainRun *run = user;
    if (!run->is_quiet)
        print_step(step);
    run->was_stopped = step->step < step->steps; // unless another step follows
    return caught_signal != 0;
}

static ampc_status prepare(TrainRun *run, ampc_error *error) {
    const Arguments *arguments = run->arguments;
    ampc_model *model = NULL;
    ampc_options_on_step(arguments->options, on_step, run);
    ampc_status status = ampc_options_set(arguments->options, "advice", "true", error);
    if (!status)
        status = ampc_model_load(arguments->model_path, &model, error);
    if (!status)
        status = check_paths(arguments, model, error);
    if (model && status == AMPC_INVALID) // to train, a flag that names the model is bad usage too
        error->status = status = AMPC_USAGE;
    if (!status)
        status = ampc_trainer_new(model, arguments->options, &run->trainer, error);
    ampc_model_free(model);
    if (!status)
        status = ampc_dataset_open(flag(arguments, "data"), run->trainer, &run->data, error);
    if (!status && flag(arguments, "validate"))
        status =
            ampc_dataset_open(flag(arguments, "validate"), run->trainer, &run->validation, error);
    return status;
}

// Null after an error.
static json_t *trainer_report(const ampc_trainer *trainer, ampc_error *error) {
    char *text = NULL;
    return ampc_trainer_report(trainer, &text, error) ? NULL : parse_report(text, error);
}

// A run that ends in an error needs its page most. No page is worth the weights, so failing to
// write one is only a warning.
static void write_page(const TrainRun *run) {
    const char *path = flag(run->arguments, "report");
    ampc_error error;
    if (path && group_is_leader(&run->group) && ampc_trainer_save_page(run->trainer, path, &error))
        report_warning("%s", error.message);
}

// Even --quiet hears of these, each once.
static void warn_of_weights(TrainRun *run, const json_t *report) {
    const json_t *warnings = json_object_get(report, "warnings");
    for (; group_is_leader(&run->group) && run->warnings < json_array_size(warnings);
         run->warnings++)
        report_warning("%s", json_string_value(json_array_get(warnings, run->warnings)));
}

static ampc_status fit(TrainRun *run, ampc_error *error) {
    json_t *report = trainer_report(run->trainer, error);
    if (!report)
        return error->status;
    if (!run->is_quiet)
        print_intent(report);
    warn_of_weights(run, report);
    json_decref(report);
    if (flag(run->arguments, "checkpoint"))
        handle_signals(catch_signal);
    ampc_status status = ampc_trainer_fit(run->trainer, run->data, run->validation, error);
    if (flag(run->arguments, "checkpoint"))
        handle_signals(SIG_DFL);
    clear_progress();
    write_page(run);
    return status;
}

static ampc_status write_result(TrainRun *run, ampc_error *error) {
    const Arguments *arguments = run->arguments;
    ampc_model *model = NULL;
    json_t *report = trainer_report(run->trainer, error);
    bool is_written =
        report && !ampc_trainer_model(run->trainer, &model, error) &&
        !ampc_model_save(model, flag(arguments, "output"), arguments->options, NULL, error);
    ampc_model_free(model);
    clear_progress();
    warn_of_weights(run, report);
    if (is_written && integer_at(report, "skipped") == integer_at(report, "steps"))
        report_warning("every step overflowed and was skipped, so the weights are unchanged");
    if (is_written && flag(arguments, "json"))
        print_json(report);
    else if (is_written && !run->is_quiet)
        print_outcome(flag(arguments, "output"), report);
    json_decref(report);
    return is_written ? AMPC_OK : error->status;
}

static ampc_status train_and_write(TrainRun *run, ampc_error *error) {
    ampc_status status = prepare(run, error);
    if (!status)
        status = fit(run, error);
    if (status || !group_is_leader(&run->group))
        return status;
    if (!run->was_stopped)
        return write_result(run, error);
    report_warning("interrupted; to go on, add --resume %s",
                   shell_label(flag(run->arguments, "checkpoint")).chars);
    return AMPC_OK;
}

static int train(const Arguments *arguments) {
    TrainRun run = {arguments};
    int status = group_join(&run.group, arguments);
    if (status)
        return status;
    run.is_quiet = flag(arguments, "quiet") || !group_is_leader(&run.group);
    ampc_error error;
    status = group_leave(&run.group, train_and_write(&run, &error) ? &error : NULL);
    ampc_dataset_free(run.validation);
    ampc_dataset_free(run.data);
    ampc_trainer_free(run.trainer);
    if (status || !run.was_stopped)
        return status;
    if (caught_signal) // so that a shell or a scheduler sees why the run ended
        raise(caught_signal);
    return EXIT_FAILED;
}

static const FlagGroup DATA_FLAGS = {
    "Data",
    FLAGS({"target", "NAME", "the array of labels (default: target)", IS_OPTION},
          {"validate", "DATA", "evaluate on this after each epoch and at the end"},
          {"keep-best", NULL, "write the weights that had the lowest validation loss",
           IS_OPTION | IS_SPELLED_OUT},
          {"epochs", "N", "how many passes over the data (default: 1)", IS_OPTION},
          {"steps", "N", "how many steps, in place of --epochs", IS_OPTION},
          {"batch-size", "N", "rows in a batch, over all ranks (default: 32)", IS_OPTION},
          {"accumulate", "N", "batches whose gradients add up to a step (default: 1)", IS_OPTION},
          {"no-shuffle", NULL, "take the rows in their order", IS_OPTION},
          {"no-group-by-length", NULL, "shuffle rows without regard to their lengths",
           IS_OPTION | IS_SPELLED_OUT},
          {"seed", "N", "the seed for shuffling and dropout (default: 0)", IS_OPTION}),
};

static const FlagGroup LOSS_FLAGS = {
    "The loss",
    FLAGS({"loss-on", "OUTPUT", "the output that the loss reads (default: the first float one)",
           IS_OPTION | IS_SPELLED_OUT},
          {"label-smoothing", "X", "the share of a label that goes to all classes (default: 0)",
           IS_OPTION | IS_SPELLED_OUT}),
};

static const FlagGroup WEIGHT_FLAGS = {
    "What is trained",
    FLAGS({"freeze", "GLOB", "leave these weights or modules as they are; node:GLOB names nodes",
           IS_OPTION},
          {"train", "GLOB", "train these too, even if an earlier --freeze names them", IS_OPTION},
          {"new-head", "N", "replace the last layer by one with N outputs, or add one",
           IS_OPTION | IS_SPELLED_OUT},
          {"pool", "NAME",
           "what an added layer reads of the tokens: mean, first or none (default: mean)",
           IS_OPTION | IS_SPELLED_OUT},
          {"lora", "RANK", "freeze the model, and train adapters of this rank",
           IS_OPTION | IS_SPELLED_OUT},
          {"lora-alpha", "X", "the adapters are scaled by X / RANK (default: RANK)",
           IS_OPTION | IS_SPELLED_OUT},
          {"lora-on", "GLOB", "the layers to adapt (default: all products but the output layer)",
           IS_OPTION | IS_SPELLED_OUT},
          {"save-adapters", "PATH",
           "also write them alone: a folder for PEFT, or a .safetensors file",
           IS_OPTION | IS_SPELLED_OUT},
          {"no-tie", NULL, "train apart the copies of a weight that is stored twice",
           IS_OPTION | IS_SPELLED_OUT},
          {"no-untie", NULL, "train as one the equal weights that are stored once",
           IS_OPTION | IS_SPELLED_OUT}),
};

static const FlagGroup UPDATE_FLAGS = {
    "Updates",
    FLAGS({"recompute", NULL, "save memory by computing activations again in the backward pass",
           IS_OPTION | IS_SPELLED_OUT},
          {"optimizer", "NAME", "sgd, adam or adamw (default: adamw)", IS_OPTION},
          {"lr", "X", "the learning rate (default: 0.001)", IS_OPTION},
          {"momentum", "X", "SGD's momentum (default: 0)", IS_OPTION},
          {"weight-decay", "X", "the weight decay (default: 0.01 for adamw, else 0)", IS_OPTION},
          {"no-decay", "GLOB", "spare these weights the weight decay", IS_OPTION | IS_SPELLED_OUT},
          {"beta1", "X", "Adam's first beta (default: 0.9)", IS_OPTION},
          {"beta2", "X", "Adam's second beta (default: 0.999)", IS_OPTION},
          {"epsilon", "X", "Adam's eps (default: 1e-8)", IS_OPTION},
          {"clip-norm", "X", "limit the L2 norm of all the unscaled gradients", IS_OPTION},
          {"warmup", "N", "raise the learning rate linearly over the first N steps", IS_OPTION},
          {"schedule", "NAME",
           "the learning rate after that: constant or cosine (default: constant)", IS_OPTION}),
};

static const FlagGroup SCALE_FLAGS = {
    "Loss scaling",
    FLAGS({"loss-scale", "X", "dynamic, none or a number (default: dynamic for fp16, else none)",
           IS_OPTION},
          {"initial-scale", "X", "where a dynamic scale starts (default: 65536)", IS_OPTION},
          {"scale-factor", "X", "the factor by which it grows and shrinks (default: 2)", IS_OPTION},
          {"scale-period", "N", "finite steps in a row before it grows (default: 2000)", IS_OPTION},
          {"min-scale", "X", "the smallest dynamic scale (default: 1, or less where that helps)",
           IS_OPTION},
          {"max-scale", "X", "the largest dynamic scale (default: 16777216)", IS_OPTION}),
};

static const FlagGroup RECORD_FLAGS = {
    "Logs and checkpoints",
    FLAGS({"log", "FILE", "write a line of JSON for each step", IS_OPTION},
          {"profile", NULL, "show each node's time and kernel in a step", IS_OPTION},
          {"checkpoint", "FILE", "save the run regularly, on Ctrl-C or SIGTERM, and at the end",
           IS_OPTION},
          {"checkpoint-every", "N", "steps between checkpoints (default: 1000)", IS_OPTION},
          {"resume", "FILE", "go on from this checkpoint", IS_OPTION}, REPORT_FLAG),
};

static const FlagGroup RANK_FLAGS = {
    "Several processes",
    FLAGS({"distributed", NULL, "share each batch among the ranks that mpirun starts"},
          {"reduce-dtype", "TYPE",
           "the type in which gradients are sent: fp32, fp16 or bf16 (default: fp32)", IS_OPTION}),
};

const Command TRAIN = {
    .name = "train",
    .synopsis = "MODEL --data DATA -o OUT --loss NAME [FLAGS]",
    .summary = "Train a model in mixed precision, over fp32 weights",
    .groups = GROUPS(
        GROUP(NULL,
              {"data", "DATA",
               "the inputs and labels: an .npz, a folder of NAME.npy, or a folder of those",
               IS_REQUIRED},
              {"loss", "NAME", "mse, cross-entropy, next-token, bce, or model for the model's own",
               IS_OPTION | IS_REQUIRED},
              OUTPUT_FLAG("where to write the trained model"), EXTERNAL_DATA_FLAG),
        &DATA_FLAGS, &LOSS_FLAGS, &WEIGHT_FLAGS, &UPDATE_FLAGS, &RUNNING_POLICY_FLAGS, &SCALE_FLAGS,
        &RECORD_FLAGS, &RANK_FLAGS),
    .run = train,
};
