// The next-token loss together with the output layer, so that the logits exist only a slab of the
// vocabulary at a time, and only for the tokens that have a label.
//
// The hidden states' gradient is softmax(logits) times the weights, less the label's own. That is
// attention with the weights for keys and values, so the online softmax gives it in one sweep. The
// weights' gradient needs the finished softmax, and so takes a second sweep, as a cap does.
#include <math.h>

#include "base/budget.h"
#include "base/parallel.h"
#include "base/vectorize.h"
#include "ir/quantized.h"
#include "ops/backward/objective.h"
#include "ops/elementwise/vector_math.h"
#include "ops/floats.h"
#include "ops/fused/product.h"
#include "ops/gradient.h"
#include "ops/layers/expect.h"
#include "ops/layers/softmax.h"

// The rows of a block of logits lie an odd number of cache lines apart.
enum { SLAB = 1024, BLOCK_ROWS = 864, LOGITS_STRIDE = SLAB + 16 };

// A position that has a label, and what the slabs so far have shown of its logits.
typedef struct {
    int64_t position, label, best;
    float largest, at_label;
    double others; // the sum of exp(logit - largest), but for the label's
    double total;  // of the logits, for smoothing
} Token;

typedef struct {
    const OpCall *call;
    const Quantization *codes; // of the weights; null if their tensor has them
    bool is_transposed;        // they lie as [classes, depth]
    int64_t classes, depth, count;
    double smoothing, factor; // the second is the scale times the gain, over the number of tokens
    float gain, cap;
    const float *bias, *ones;
    Token *tokens;
    float *hidden, *logits, *decoded;
    // Each is null unless it is wanted. The first has a row for each token.
    float *d_hidden, *d_weights, *d_bias;
    bool is_one_sweep;
    float *weight_sums; // over the classes, for smoothing in one sweep
} Head;

typedef struct {
    const Head *head;
    MatrixBlock at; // tokens by classes
    Matrix weights; // [depth, those classes]
} Block;

static void multiply(const Head *head, Product product) {
    product.dtype = DTYPE_F32;
    matrix_multiply(head->call->multiplier, &product);
}

// ---- The weights

typedef struct {
    const Head *head;
    int64_t first, count;
    float *floats;
} Decoding;

static void decode_lines(void *context, int64_t begin, int64_t end) {
    const Decoding *job = context;
    const Head *head = job->head;
    if (head->is_transposed)
        quantized_read(head->codes, (job->first + begin) * head->depth, (end - begin) * head->depth,
                       DTYPE_F32, job->floats + begin * head->depth);
    for (int64_t k = begin; k < end && !head->is_transposed; k++)
        quantized_read(head->codes, k * head->classes + job->first, job->count, DTYPE_F32,
                       job->floats + k * job->count);
}

// Of `count` classes, as [depth, count]. Codes are decoded into the buffer.
static Matrix weights_of(const Head *head, int64_t first, int64_t count, float *buffer) {
    const Tensor *tensor = head->call->in[LINEAR_WEIGHTS];
    if (!head->codes)
        return matrix_from(head->is_transposed
                               ? (Matrix){tensor->data, 1, head->depth, tensor->dtype}
                               : (Matrix){tensor->data, head->classes, 1, tensor->dtype},
                           0, first);
    parallel_for(head->is_transposed ? count : head->depth,
                 grain_for(head->is_transposed ? head->depth : count), decode_lines,
                 &(Decoding){head, first, count, buffer});
    return head->is_transposed ? matrix_by_columns(buffer, head->depth)
                               : matrix_by_rows(buffer, count);
}

// ---- A block of logits

VECTORIZED static void add_scaled(float *y, const float *x, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i++)
        y[i] += factor * x[i];
}

VECTORIZED static void apply_cap(float *logits, int64_t count, float cap) {
    for (int64_t i = 0; i < count; i++)
        logits[i] = cap * vector_tanh(logits[i]);
}

// Makes logits of a row of the product.
static float *finished_logits(const Block *block, int64_t i) {
    const Head *head = block->head;
    float *logits = head->logits + i * LOGITS_STRIDE;
    if (head->bias)
        add_scaled(logits, head->bias + block->at.column, block->at.columns, 1);
    if (head->gain != 1)
        row_scale(logits, block->at.columns, head->gain);
    if (head->cap != 0)
        apply_cap(logits, block->at.columns, head->cap);
    return logits;
}

static float *label_among(float *logits, const Block *block, const Token *token) {
    int64_t place = token->label - block->at.column;
    return place >= 0 && place < block->at.columns ? logits + place : NULL;
}

static void raise_largest(const Block *block, Token *token, const float *logits, float largest) {
    const Head *head = block->head;
    float shrinking = expf(token->largest - largest);
    int64_t place = 0;
    while (place + 1 < block->at.columns && logits[place] != largest)
        place++;
    token->best = block->at.column + place;
    token->largest = largest;
    token->others *= shrinking;
    if (head->is_one_sweep)
        row_scale(head->d_hidden + (token - head->tokens) * head->depth, head->depth, shrinking);
}

// Leaves the exponentials. The label's is 0, as its gradient would be a difference of near equals.
static void measure_rows(void *context, int64_t begin, int64_t end) {
    const Block *block = context;
    int64_t width = block->at.columns;
    for (int64_t i = begin; i < end; i++) {
        Token *token = &block->head->tokens[block->at.row + i];
        float *logits = finished_logits(block, i), *own = label_among(logits, block, token);
        float largest = row_max(logits, width);
        if (largest > token->largest)
            raise_largest(block, token, logits, largest);
        if (block->head->smoothing > 0)
            token->total += floats_sum(logits, width);
        if (own) {
            token->at_label = *own;
            *own = -INFINITY;
        }
        float shift = token->largest == -INFINITY ? 0 : token->largest;
        token->others += row_exponentials(logits, logits, width, shift);
    }
}

static double exponentials_of(const Token *token) {
    return token->others + exp((double)token->at_label - token->largest);
}

// The label's probability, less its share of the target before the uniform part.
static double label_error(const Head *head, const Token *token) {
    return head->smoothing - token->others / exponentials_of(token);
}

VECTORIZED static void differentiate_rows(void *context, int64_t begin, int64_t end) {
    const Block *block = context;
    const Head *head = block->head;
    int64_t width = block->at.columns, capped = head->cap != 0 ? width : 0;
    float slopes[SLAB];
    float uniform = (float)(head->factor * head->smoothing / (double)head->classes);
    for (int64_t i = begin; i < end; i++) {
        const Token *token = &head->tokens[block->at.row + i];
        float *logits = finished_logits(block, i), *own = label_among(logits, block, token);
        float factor = (float)(head->factor / exponentials_of(token)), cap = head->cap;
        for (int64_t j = 0; j < capped; j++)
            slopes[j] = cap - logits[j] * logits[j] / cap;
        row_exponentials(logits, logits, width, token->largest);
        for (int64_t j = 0; j < width; j++)
            logits[j] = logits[j] * factor - uniform;
        if (own)
            *own = (float)(head->factor * label_error(head, token)) - uniform;
        for (int64_t j = 0; j < capped; j++)
            logits[j] *= slopes[j];
    }
}

static Matrix hidden_of(const Block *block) {
    return matrix_by_rows(block->head->hidden + block->at.row * block->head->depth,
                          block->head->depth);
}

static void visit_logits(Block *block, ParallelBody *visit) {
    const Head *head = block->head;
    multiply(head, (Product){.rows = block->at.rows,
                             block->at.columns,
                             head->depth,
                             hidden_of(block),
                             block->weights,
                             head->logits,
                             LOGITS_STRIDE});
    parallel_for(block->at.rows, grain_for(4 * block->at.columns), visit, block);
}

// Adds factors[rows, classes] times those classes' weights.
static void add_weighted(const Block *block, const float *factors, int64_t rows, float *sums) {
    const Head *head = block->head;
    multiply(head, (Product){.rows = rows,
                             head->depth,
                             block->at.columns,
                             matrix_by_rows(factors, LOGITS_STRIDE),
                             matrix_transposed(block->weights),
                             sums,
                             head->depth,
                             true});
}

static void measure_block(Block *block) {
    const Head *head = block->head;
    visit_logits(block, measure_rows);
    if (head->is_one_sweep)
        add_weighted(block, head->logits, block->at.rows,
                     head->d_hidden + block->at.row * head->depth);
    if (head->weight_sums && block->at.row == 0)
        add_weighted(block, head->ones, 1, head->weight_sums);
}

static void differentiate_block(Block *block) {
    const Head *head = block->head;
    MatrixBlock at = block->at;
    Matrix errors = matrix_by_rows(head->logits, LOGITS_STRIDE);
    visit_logits(block, differentiate_rows);
    if (head->d_hidden)
        add_weighted(block, head->logits, at.rows, head->d_hidden + at.row * head->depth);
    if (head->d_weights && head->is_transposed)
        multiply(head, (Product){.rows = at.columns,
                                 head->depth,
                                 at.rows,
                                 matrix_transposed(errors),
                                 hidden_of(block),
                                 head->d_weights + at.column * head->depth,
                                 head->depth,
                                 true});
    else if (head->d_weights)
        multiply(head, (Product){.rows = head->depth,
                                 at.columns,
                                 at.rows,
                                 matrix_transposed(hidden_of(block)),
                                 errors,
                                 head->d_weights + at.column,
                                 head->classes,
                                 true});
    for (int64_t i = 0; head->d_bias && i < at.rows; i++)
        add_scaled(head->d_bias + at.column, head->logits + i * LOGITS_STRIDE, at.columns, 1);
}

static void sweep(const Head *head, void (*work)(Block *block)) {
    for (int64_t first = 0; head->count > 0 && first < head->classes; first += SLAB) {
        int64_t width = MIN(head->classes - first, SLAB);
        Matrix weights = weights_of(head, first, width, head->decoded);
        for (int64_t row = 0; row < head->count; row += BLOCK_ROWS)
            work(&(Block){head, {row, MIN(head->count - row, BLOCK_ROWS), first, width}, weights});
        budget_check();
    }
}

// ---- The whole

// After one sweep, a token's row holds the other classes' weights times their exponentials.
static void finish_rows(void *context, int64_t begin, int64_t end) {
    const Head *head = context;
    Arena *arena = scratch_arena();
    float *decoded = floats_new(arena, head->depth), *own = floats_new(arena, head->depth);
    View column = view_dense(own, DTYPE_F32, SHAPE(head->depth));
    for (int64_t i = begin; i < end; i++) {
        const Token *token = &head->tokens[i];
        float *row = head->d_hidden + i * head->depth;
        Matrix weights = weights_of(head, token->label, 1, decoded);
        view_copy(&column, &(View){(void *)weights.data,
                                   matrix_dtype(weights),
                                   column.shape,
                                   {weights.row_stride}});
        row_scale(row, head->depth, (float)(head->factor / exponentials_of(token)));
        add_scaled(row, own, head->depth, (float)(head->factor * label_error(head, token)));
        if (head->weight_sums)
            add_scaled(row, head->weight_sums, head->depth,
                       (float)(-head->factor * head->smoothing / (double)head->classes));
    }
    arena_free(arena);
}

static Shape logits_shape(const OpCall *call) {
    expect_rank("the output layer's weights", call->in[LINEAR_WEIGHTS], 2);
    return product_layout(call->node, call->in[LINEAR_HIDDEN], call->in[LINEAR_WEIGHTS]).result;
}

static void gather_tokens(Head *head) {
    const OpCall *call = head->call;
    const int64_t *labels = next_tokens(call->scratch, call->in[LINEAR_TARGET], head->classes);
    int64_t positions = tensor_count(call->in[LINEAR_TARGET]);
    head->tokens = NEW_ARRAY(call->scratch, Token, positions);
    for (int64_t i = 0; i < positions; i++)
        if (labels[i] != IGNORED_LABEL)
            head->tokens[head->count++] = (Token){i, labels[i], .largest = -INFINITY};
    head->hidden = floats_new(call->scratch, head->count * head->depth);
    for (int64_t i = 0; i < head->count; i++)
        floats_copy(head->hidden + i * head->depth, call->in[LINEAR_HIDDEN],
                    head->tokens[i].position * head->depth, head->depth);
}

static void prepare_gradients(Head *head) {
    Arena *arena = head->call->scratch;
    Tensor *const *out = head->call->out + OBJECTIVE_GRADIENT;
    if (out[LINEAR_HIDDEN])
        head->d_hidden = floats_zeroed(arena, head->count * head->depth);
    if (out[LINEAR_WEIGHTS])
        head->d_weights = floats_accumulator(arena, out[LINEAR_WEIGHTS]);
    if (out[LINEAR_BIAS])
        head->d_bias = floats_accumulator(arena, out[LINEAR_BIAS]);
    head->is_one_sweep = head->d_hidden && !head->d_weights && !head->d_bias && head->cap == 0;
    if (!head->is_one_sweep || head->smoothing == 0)
        return;
    float *ones = floats_new(arena, LOGITS_STRIDE);
    for (int64_t i = 0; i < LOGITS_STRIDE; i++)
        ones[i] = 1;
    head->ones = ones;
    head->weight_sums = floats_zeroed(arena, head->depth);
}

static Head head_of(const OpCall *call) {
    const Literal *weights = node_constant(call->node, LINEAR_WEIGHTS);
    const int64_t *dims = call->in[LINEAR_WEIGHTS]->shape.dims;
    bool is_transposed = attr_int(call->node, "transB", 0);
    Head head = {call,
                 weights ? weights->quantization : NULL,
                 is_transposed,
                 dims[!is_transposed],
                 dims[is_transposed],
                 .smoothing = attr_float(call->node, "smoothing", 0),
                 .gain = attr_float(call->node, "gain", 1),
                 .cap = attr_float(call->node, "cap", 0)};
    gather_tokens(&head);
    prepare_gradients(&head);
    head.factor = tensor_real(call->in[LINEAR_SCALE], 0) * head.gain / (double)MAX(head.count, 1);
    head.bias = call->in[LINEAR_BIAS] ? floats_of(call->scratch, call->in[LINEAR_BIAS]) : NULL;
    head.logits = floats_new(call->scratch, MIN(head.count, BLOCK_ROWS) * LOGITS_STRIDE);
    head.decoded = floats_new(call->scratch, head.codes ? head.depth * MIN(head.classes, SLAB) : 0);
    return head;
}

static void write_gradients(const Head *head) {
    Tensor *const *out = head->call->out + OBJECTIVE_GRADIENT;
    if (head->d_hidden)
        memset(out[LINEAR_HIDDEN]->data, 0, tensor_size(out[LINEAR_HIDDEN]));
    for (int64_t i = 0; head->d_hidden && i < head->count; i++)
        floats_write(out[LINEAR_HIDDEN], head->tokens[i].position * head->depth, head->depth,
                     head->d_hidden + i * head->depth);
    if (head->d_weights)
        floats_write(out[LINEAR_WEIGHTS], 0, head->classes * head->depth, head->d_weights);
    if (head->d_bias)
        floats_write(out[LINEAR_BIAS], 0, head->classes, head->d_bias);
}

static void linear_objective_run(const OpCall *call) {
    Head head = head_of(call);
    sweep(&head, measure_block);
    if (head.is_one_sweep)
        parallel_for(head.count, grain_for(4 * head.depth), finish_rows, &head);
    else if (head.d_hidden || head.d_weights || head.d_bias)
        sweep(&head, differentiate_block);
    write_gradients(&head);

    double loss = 0, smoothing = head.smoothing;
    int64_t correct = 0;
    for (const Token *token = head.tokens; token < head.tokens + head.count; token++) {
        loss += log(exponentials_of(token)) + token->largest - (1 - smoothing) * token->at_label -
                smoothing * token->total / (double)head.classes;
        correct += token->best == token->label;
    }
    *(float *)call->out[OBJECTIVE_LOSS]->data = (float)(loss / (double)MAX(head.count, 1));
    *(float *)call->out[OBJECTIVE_WEIGHT]->data = (float)head.count;
    *(float *)call->out[OBJECTIVE_CORRECT]->data = (float)correct;
}

static void linear_objective_shape(const OpCall *call) {
    Shape logits = logits_shape(call);
    token_class_axis(&logits, &call->in[LINEAR_TARGET]->shape, (ClassHint){-1, true});
    expect_shape("the bias", call->in[LINEAR_BIAS], SHAPE(logits.dims[logits.rank - 1]));
    for (size_t k = 0; k < OBJECTIVE_GRADIENT; k++)
        call->out[k]->shape = (Shape){0};
    for (size_t i = 0; i <= LINEAR_BIAS; i++)
        if (call->in[i])
            set_output_shape(call, OBJECTIVE_GRADIENT + i, call->in[i]->shape);
}

// The node gives the gradients itself, and has the loss's own already as its scale.
static void linear_objective_gradient(Backward *b) {
    for (size_t i = 0; i <= LINEAR_BIAS; i++)
        give_output(b, i, b->node, OBJECTIVE_GRADIENT + i);
}

const OpDef op_LinearObjective = {AMPC_OP("LinearObjective", "AAaBA", "AAAaaa"),
                                  .traits = OP_ANY_FLOATS | OP_MULTIPLIES,
                                  .factor_inputs = INPUT(LINEAR_HIDDEN) | INPUT(LINEAR_WEIGHTS),
                                  .shape = linear_objective_shape,
                                  .run = linear_objective_run,
                                  .gradient = linear_objective_gradient,
                                  .fixed_inputs = INPUT(LINEAR_SCALE)};
