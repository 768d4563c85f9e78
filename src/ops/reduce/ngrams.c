// TfIdfVectorizer on integer tokens: it counts the n-grams of each row that are in a pool.
#include <inttypes.h>
#include <stdlib.h>

#include "base/budget.h"
#include "ops/op.h"

typedef struct {
    const int64_t *tokens;
    int64_t length, step; // the tokens lie `step` apart
    // For one of the pool.
    int64_t column;
    float weight;
} Ngram;

typedef struct {
    VEC(Ngram) ngrams;
    int64_t columns, longest;
    bool counts_once; // whether an n-gram occurs, and not how often
} Pool;

static int compare_ngrams(const void *left, const void *right) {
    const Ngram *a = left, *b = right;
    for (int64_t i = 0; a->length == b->length && i < a->length; i++)
        if (a->tokens[i * a->step] != b->tokens[i * b->step])
            return a->tokens[i * a->step] < b->tokens[i * b->step] ? -1 : 1;
    return (a->length > b->length) - (a->length < b->length);
}

static Pool pool_of(const OpCall *call) {
    Ints tokens = attr_ints(call->node, "pool_int64s");
    Ints starts = attr_ints(call->node, "ngram_counts");
    Ints columns = attr_ints(call->node, "ngram_indexes");
    enum { TF, IDF };
    int mode = attr_choice(call->node, "mode", (const char *const[]){"TF", "IDF", "TFIDF", NULL});
    Floats weights = mode == TF ? (Floats){0} : attr_floats(call->node, "weights");
    Pool pool = {.counts_once = mode == IDF};
    for (int64_t length = 1, count = (int64_t)starts.count; length <= count; length++) {
        int64_t at = starts.items[length - 1];
        int64_t end = length < count ? starts.items[length] : (int64_t)tokens.count;
        if (at < 0 || end < at || end > (int64_t)tokens.count || (end - at) % length != 0)
            fail("attribute 'ngram_counts' does not divide 'pool_int64s' into %" PRId64 "-grams",
                 length);
        for (; at < end; at += length, pool.longest = length)
            PUSH(call->scratch, pool.ngrams, (Ngram){tokens.items + at, length, 1});
    }
    if (pool.ngrams.count == 0 || pool.ngrams.count != columns.count)
        fail("the pool has %zu n-grams, and attribute 'ngram_indexes' %zu", pool.ngrams.count,
             columns.count);
    if (weights.count > 0 && weights.count != columns.count)
        fail("there are %zu weights for %zu n-grams", weights.count, columns.count);
    for (size_t i = 0; i < columns.count; i++) {
        if (columns.items[i] < 0 || columns.items[i] >= INT32_MAX)
            fail("attribute 'ngram_indexes' holds %" PRId64, columns.items[i]);
        pool.ngrams.items[i].column = columns.items[i];
        pool.ngrams.items[i].weight = weights.count ? weights.items[i] : 1;
        pool.columns = MAX(pool.columns, columns.items[i] + 1);
    }
    qsort(pool.ngrams.items, pool.ngrams.count, sizeof(Ngram), compare_ngrams);
    for (size_t i = 1; i < pool.ngrams.count; i++)
        if (compare_ngrams(&pool.ngrams.items[i - 1], &pool.ngrams.items[i]) == 0)
            fail("an n-gram is in the pool twice");
    return pool;
}

static void shape_ngrams(const OpCall *call) {
    Shape shape = call->in[0]->shape;
    if (shape.rank != 1 && shape.rank != 2)
        fail("X must have 1 or 2 dimensions, but has shape %s", shape_text(&shape).chars);
    if (attr_int(call->node, "min_gram_length", 0) < 1 ||
        attr_int(call->node, "max_skip_count", 0) < 0)
        fail("'min_gram_length' must be positive, and 'max_skip_count' not negative");
    shape.dims[shape.rank - 1] = pool_of(call).columns;
    call->out[0]->shape = shape;
}

static void count_row(const Node *node, const Pool *pool, const int64_t *tokens, int64_t count,
                      float *counts) {
    int64_t longest = MIN(attr_int(node, "max_gram_length", 0), pool->longest);
    for (int64_t length = attr_int(node, "min_gram_length", 0); length <= longest; length++) {
        int64_t skips = length > 1 ? attr_int(node, "max_skip_count", 0) : 0;
        for (int64_t step = 1; step - 1 <= skips && (length - 1) * step < count; step++) {
            budget_check();
            for (int64_t first = 0; first + (length - 1) * step < count; first++) {
                const Ngram *found =
                    bsearch(&(Ngram){tokens + first, length, step}, pool->ngrams.items,
                            pool->ngrams.count, sizeof(Ngram), compare_ngrams);
                if (found)
                    counts[found->column] =
                        found->weight + (pool->counts_once ? 0 : counts[found->column]);
            }
        }
    }
}

static void run_ngrams(const OpCall *call) {
    const Tensor *x = call->in[0], *y = call->out[0];
    Pool pool = pool_of(call);
    int64_t length = x->shape.dims[x->shape.rank - 1];
    int64_t *tokens = NEW_ARRAY(call->scratch, int64_t, length);
    memset(y->data, 0, tensor_size(y));
    for (int64_t row = 0; row < tensor_count(y) / pool.columns; row++) {
        float *counts = element_at(y, row * pool.columns);
        convert_elements(DTYPE_I64, tokens, x->dtype, element_at(x, row * length), length);
        count_row(call->node, &pool, tokens, length, counts);
    }
}

const OpDef op_TfIdfVectorizer = {"TfIdfVectorizer", .precision = CLASS_DENY, .shape = shape_ngrams,
                                  .run = run_ngrams};
