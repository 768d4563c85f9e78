// A trainer's state, and what the files of this folder do with it.
#pragma once

#include <math.h>

#include "compile/model.h"
#include "compile/pipeline.h"
#include "compile/tensors.h"
#include "runtime/executor.h"
#include "train/flat_weights.h"
#include "train/ranks.h"
#include "train/rows.h"
#include "train/settings.h"

struct ampc_scaler {
    Arena *arena; // null for a trainer's
    Scaler scaler;
};

typedef struct {
    const TrainingGraph *graph;
    Executor *executor;
} Runner;

Runner runner_new(Arena *arena, const TrainingGraph *graph);

// What the batches since the last update have added up to, on this rank.
typedef struct {
    double loss, count; // the sum of the loss's terms, and what its divisor follows from
    double rows;
    int64_t batches;
    double gradient_terms; // the gradient vector times this is the sum of the terms' gradients
    char overflow[MESSAGE_SIZE], remedy[MESSAGE_SIZE]; // empty if none is known
    bool needs_lower_scale, overflows_at_any_scale;    // than the scaler's minimum
} Tally;

// How far training has come. With the weights, the optimizer and the scaler, it is a checkpoint.
typedef struct {
    int64_t steps;
    int64_t epoch, row; // the next step starts at this place in this epoch's order
    int64_t rows;       // of the data that `row` is about
    int64_t seed;
    int64_t grouped_rows; // this epoch's order is grouped by length for steps of so many; or 0
    bool never_groups;    // the run began before there was grouping
    double loss;          // of the last step
} Place;

typedef struct {
    double loss, accuracy;
} Scores;

typedef struct {
    uint64_t steps, reduce_bytes;
    double seconds, reduce_seconds;
} Costs;

typedef struct {
    int64_t step;
    float loss, scale;
} Point;

// The steps of a run, for its report page. The points are of steps in a row, up to the last.
typedef struct {
    VEC(Point) points;
    VEC(ampc_step) events; // the steps that were skipped or validated
} History;

// Each adds all or nothing.
void history_add(Arena *arena, History *history, const ampc_step *step);
void history_add_validation(Arena *arena, History *history, int64_t step, Scores scores);
bool history_has_validation(const History *history, int64_t step);
// For a checkpoint: the points as a tensor, and the events as JSON.
Tensor history_points(Arena *arena, const History *history);
json_t *history_events(Arena *arena, const History *history);
// The reverse, for a run of so many steps.
History history_read(Arena *arena, const Tensor *points, const json_t *events, int64_t steps);

// The weights that had the lowest validation loss, under --keep-best.
typedef struct {
    float *parameters, *statistics;
    int64_t step; // 0 while there are none
    Scores scores;
} Best;

// What the first steps have shown of the learning rate.
enum { HARM_RULES = 7 };
typedef struct {
    bool is_open, is_pretrained, may_be_fitted;
    double usual_loss; // the highest that the first weights are known to give
    int comparisons;
    int steps_in_a_row[HARM_RULES]; // that were as much worse as each rule asks
} RateWatch;

typedef enum { UNTRIED, IS_HARMLESS, IS_HARMFUL } Verdict;

typedef struct {
    bool *has_had_gradient; // by trained weight: one that is not all zeros
    int64_t updates;
} GradientWatch;

typedef struct ForwardPass ForwardPass;

struct ampc_trainer {
    Arena *arena;
    ampc_options options; // threads and callbacks alone
    Settings settings;
    json_t *settings_json; // with the precision
    const ampc_model *source;
    const ampc_model *copy; // owns `model`, and holds the source
    Model *model;           // has the weights' sources
    Claims files;           // all that it has read, and its log and checkpoint
    TrainingRequest request;
    FrozenWeights frozen;
    const Training *training;
    Runner stepper, evaluator;
    Runner output_runner; // see output_runner()

    FlatWeights parameters, statistics;
    Optimizer optimizer;
    Schedule schedule;
    ampc_scaler scaler;
    Place place;
    History history;
    Best best;
    GradientWatch gradient_watch;

    float *gradients, *more_gradients; // the second is made when batches first accumulate
    float *pending_statistics, *next_statistics;
    Tally tally;
    ForwardPass *forward; // the last, until its backward pass; may be null
    ampc_step last_step;
    char overflow[MESSAGE_SIZE], remedy[MESSAGE_SIZE]; // of the last skipped step, on any rank
    int64_t planned_steps;                             // 0 while unknown

    // What trials have shown of padding a caller's batches, by the mask's filler and the side.
    Verdict padding_verdicts[2][2];

    Ranks ranks;
    bool has_agreed;            // with the other ranks, on all but the data
    uint64_t model_fingerprint; // 0 until it is needed

    // For the report, and not in a checkpoint.
    Costs spent;          // by the steps, less the first once there are others
    NodeProfile *profile; // of the same steps, by the stepper's node ids; may be null
    bool is_warm, has_told_divisor;
    Map data_notes; // that have been sent
    Scores validation;
    RateWatch rate_watch;
    // What ampc_trainer_fit still owes for the last step, if it failed after that.
    bool owes_log, owes_checkpoint;
};

struct ampc_dataset {
    Arena *arena;
    const char *name; // for messages
    Rows rows;
    const char **column_names;
    size_t stored_count;  // of the arrays that stay in their files
    uint64_t fingerprint; // 0 for a trainer on its own
    Claims files;
};

// Every rank has the same to tell, so rank 0 alone tells it.
#define trainer_note(trainer, ...)                                                                 \
    ((trainer)->ranks.rank == 0 ? send_note(&(trainer)->options, __VA_ARGS__) : (void)0)
// A caller may open the same data for every epoch, and hears each of these once.
void note_of_data(ampc_trainer *trainer, const char *format, ...) PRINTF_LIKE(2, 3);

// ---- Each does the work of the public function of its name; see <ampc/train.h>.

ampc_trainer *trainer_new(const ampc_model *model, const ampc_options *options);
void trainer_fit(ampc_trainer *trainer, const ampc_dataset *data, const ampc_dataset *validation);
double trainer_epoch(ampc_trainer *trainer, const ampc_dataset *data);
void trainer_step(ampc_trainer *trainer, const Rows *rows);
void trainer_gradients(ampc_trainer *trainer, const Rows *rows, double *loss,
                       ampc_tensors **gradients, ampc_tensors **outputs);
ampc_tensors *trainer_forward(ampc_trainer *trainer, const Rows *rows, bool is_training);
ampc_tensors *trainer_backward(ampc_trainer *trainer, NamedTensors output_gradients, double loss);
void trainer_set_weights(ampc_trainer *trainer, NamedTensors weights);
void trainer_update(ampc_trainer *trainer, NamedTensors gradients);
ampc_tensors *trainer_weights(const ampc_trainer *trainer);
ampc_model *trainer_model(const ampc_trainer *trainer);
void trainer_save_adapters(ampc_trainer *trainer, const char *path);
const char *trainer_report(Arena *arena, const ampc_trainer *trainer);

// ---- Their parts

typedef struct Checkpoint Checkpoint;

// Sets the request, the training and the runners. The checkpoint may be null.
void build_graphs(ampc_trainer *trainer, const ampc_options *options, const Checkpoint *resumed);
// The files that "save-adapters" stands for: the tensors, and PEFT's settings if it is a folder.
typedef struct {
    const char *tensors, *config;
} AdapterPaths;
AdapterPaths adapter_paths(Arena *arena, const char *path);
// Fails now if they could not be written later.
void try_adapter_paths(const char *path);
void put_overview(json_t *report, const ampc_trainer *trainer);
// Looks for weights that an update's gradients leave at zero. It never fails.
void watch_gradients(ampc_trainer *trainer);

// The first fails if the loss is the caller's, and the second if it is not.
void require_own_loss(const ampc_trainer *trainer);
void require_custom_loss(const ampc_trainer *trainer);
void forget_forward_pass(ampc_trainer *trainer);
// Fails unless one run can take all the rows.
void require_one_batch(const ampc_trainer *trainer, const Rows *rows);
// A step graph that gives the model's outputs too, or for a custom loss those alone. It is made
// when it is first asked for.
Runner *output_runner(ampc_trainer *trainer);
// Detaches the arena, which holds a run's outputs, into a list of those that are the model's.
ampc_tensors *model_outputs(Arena *arena, const ampc_trainer *trainer, const TrainingGraph *graph,
                            Tensor *outputs);

// The checkpoint to resume from, the one to write, and the log.
void training_claim_files(Claims *claims, const Settings *settings);

const char *model_hash(Arena *arena, ampc_trainer *trainer);

// Runs a graph on some rows, and returns its outputs. The step graph writes to the gradient vector
// that is given, and to the trainer's next statistics.
typedef struct {
    Runner *runner;
    const Rows *rows;
    Selection selection;
    int64_t number; // among the step's batches
    float *gradients;
    const Watcher *watcher;
    NodeProfile *profile;
    uint64_t seed;          // 0 for that of the step and the number
    bool mismatches_labels; // each row gets another's
} BatchRun;
Tensor *run_batch(Arena *arena, ampc_trainer *trainer, const BatchRun *run);
// The batch's count, and the divisor of that: the number of terms in the mean that is its loss.
double batch_count(const ampc_trainer *trainer, const BatchRun *run, const Tensor *outputs);
double batch_terms(const ampc_trainer *trainer, const BatchRun *run, const Tensor *outputs);

// The rows of one step, which are run `batch_size` at a time.
typedef struct {
    const Rows *rows;
    Selection selection;
    int64_t batch_size;
    bool is_shared;         // each rank takes a share of each batch
    bool mismatches_labels; // in an evaluation
} Work;
// This rank's batches in turn, from `*cursor`, which starts zeroed. False after the last.
typedef struct {
    int64_t batch, done;
} WorkCursor;
bool work_next(const ampc_trainer *trainer, const Work *work, WorkCursor *cursor, Selection *batch);

Scores evaluate_work(ampc_trainer *trainer, const Work *work, Progress progress);
Scores evaluate(ampc_trainer *trainer, const ampc_dataset *data);

// Keeps the present weights if these scores of theirs are the best, and says so. Never fails.
bool best_offer(ampc_trainer *trainer, Scores scores);
// Scores the best weights anew, since they may have been chosen on other data.
void best_rescore(ampc_trainer *trainer, const ampc_dataset *validation);

// Takes a step's loss before its update, and suggests a lower rate, once, if the first steps have
// made it much worse. Returns whether finding that out has spoilt the trainer's gradients.
bool watch_learning_rate(ampc_trainer *trainer, RateWatch *watch, const Work *work, double loss);

// Fails on every rank, saying what differs, unless all have the same model, settings and state, and
// the same data. Either dataset may be null.
void require_agreement(ampc_trainer *trainer, const ampc_dataset *data,
                       const ampc_dataset *validation);

// What put_real() wrote.
static inline double real_or_nan(const json_t *number) {
    return json_is_number(number) ? json_number_value(number) : NAN;
}

// The place, and the state of the scaler.
json_t *place_json(Arena *arena, const ampc_trainer *trainer);
void checkpoint_write(ampc_trainer *trainer, const char *path);
// Fails unless the file is a checkpoint of the trainer's model.
const Checkpoint *checkpoint_open(Arena *arena, ampc_trainer *trainer, const char *path);
// Has a run that the first release began go on with the weights that it was training.
void checkpoint_pin_weights(Arena *arena, const Checkpoint *checkpoint, TrainingRequest *request);
void checkpoint_read(ampc_trainer *trainer, const Checkpoint *checkpoint);
