#include "ops/linear/equation.h"

#include <inttypes.h>

_Static_assert(LABEL_COUNT <= 64, "a LabelSet has a bit per label");

static const char LETTERS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

static int letter_label(char letter) {
    const char *found = letter ? strchr(LETTERS, letter) : NULL;
    return found ? (int)(found - LETTERS) : -1;
}

LabelSet labels_as_set(const Labels *labels) {
    LabelSet set = 0;
    for (int i = 0; i < labels->count; i++)
        set |= LABEL(labels->labels[i]);
    return set;
}

static bool ends_inputs(char c) {
    return c == '\0' || c == '-';
}

// The letters on the right, or without a right side those that occur once.
static LabelSet output_letters(const char *text) {
    const char *arrow = strchr(text, '-');
    LabelSet seen = 0, repeated = 0;
    for (const char *c = arrow ? arrow : text; *c; c++) {
        int label = letter_label(*c);
        if (label >= 0) {
            repeated |= seen & LABEL(label);
            seen |= LABEL(label);
        }
    }
    return arrow ? seen : seen & ~repeated;
}

int equation_most_summed(const char *text) {
    LabelSet kept = output_letters(text), in_term = 0;
    int terms_with[LETTER_COUNT] = {0}, most = 0;
    for (const char *c = text; !ends_inputs(*c); c++) {
        int label = letter_label(*c);
        if (*c == ',')
            in_term = 0;
        if (label < 0 || ((kept | in_term) & LABEL(label)))
            continue;
        in_term |= LABEL(label);
        terms_with[label]++;
        most = MAX(most, terms_with[label]);
    }
    return most;
}

typedef struct {
    Labels letters;
    int ellipsis; // how many letters come before it; negative if there is none
} Term;

static Term read_term(const char *text, const char **cursor) {
    Term term = {.ellipsis = -1};
    const char *c = *cursor;
    for (; *c != ',' && !ends_inputs(*c); c++) {
        if (strncmp(c, "...", 3) == 0 && term.ellipsis < 0) {
            term.ellipsis = term.letters.count;
            c += 2;
        } else if (letter_label(*c) >= 0) {
            if (term.letters.count == MAX_RANK)
                fail_as(STATUS_UNSUPPORTED, "a term of equation '%s' has more than %d dimensions",
                        text, MAX_RANK);
            term.letters.labels[term.letters.count++] = (uint8_t)letter_label(*c);
        } else if (*c != ' ') {
            fail("equation '%s' is malformed at '%s'", text, c);
        }
    }
    *cursor = c;
    return term;
}

// Ellipses line up at their ends, as in broadcasting.
static Labels expand_ellipsis(const Term *term, int axes) {
    Labels all = {0};
    for (int i = 0; i <= term->letters.count; i++) {
        for (int back = axes; i == term->ellipsis && back > 0; back--)
            all.labels[all.count++] = (uint8_t)(LABEL_COUNT - back);
        if (i < term->letters.count)
            all.labels[all.count++] = term->letters.labels[i];
    }
    return all;
}

// A size of 1 is broadcast between inputs, but not along a diagonal.
static void bind_sizes(Equation *equation, size_t input, const Shape *shape, const char *text) {
    const Labels *labels = &equation->inputs[input];
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t *size = &equation->sizes[labels->labels[axis]], dim = shape->dims[axis];
        bool fits = dim == *size || dim == 1 || *size == 1;
        for (int earlier = 0; earlier < axis; earlier++)
            fits &= labels->labels[earlier] != labels->labels[axis] || shape->dims[earlier] == dim;
        if (!fits)
            fail("equation '%s' needs size %" PRId64 " on axis %d of input %zu, which has shape %s",
                 text, *size, axis, input, shape_text(shape).chars);
        if (dim != 1)
            *size = dim;
    }
}

static Term read_output(const char *text, const char *cursor) {
    Term term = {0};
    if (!*cursor) {
        LabelSet letters = output_letters(text);
        for (int label = 0; label < LETTER_COUNT; label++)
            if (letters & LABEL(label))
                term.letters.labels[term.letters.count++] = (uint8_t)label;
        return term;
    }
    if (strncmp(cursor, "->", 2) == 0) {
        cursor += 2;
        term = read_term(text, &cursor);
    }
    if (*cursor)
        fail("equation '%s' is malformed at '%s'", text, cursor);
    return term;
}

Equation equation_of(const OpCall *call) {
    const char *text = attr_string(call->node, "equation", NULL), *cursor = text;
    if (!text)
        fail("the attribute 'equation' is missing");
    Equation equation = {.inputs = NEW_ARRAY(call->scratch, Labels, call->input_count)};
    for (int label = 0; label < LABEL_COUNT; label++)
        equation.sizes[label] = 1;
    int ellipsis_axes = 0;
    LabelSet known = 0;
    for (size_t i = 0; i < call->input_count; i++) {
        Term term = read_term(text, &cursor);
        if (!call->in[i] || (*cursor == ',') != (i + 1 < call->input_count))
            fail("equation '%s' does not have a term for each of %zu inputs", text,
                 call->input_count);
        cursor += *cursor == ',';
        const Shape *shape = &call->in[i]->shape;
        int unnamed = shape->rank - term.letters.count;
        if (unnamed < 0 || (unnamed > 0 && term.ellipsis < 0))
            fail("equation '%s' names %d axes of input %zu, which has shape %s", text,
                 term.letters.count, i, shape_text(shape).chars);
        ellipsis_axes = MAX(ellipsis_axes, unnamed);
        equation.inputs[i] = expand_ellipsis(&term, unnamed);
        known |= labels_as_set(&equation.inputs[i]);
        bind_sizes(&equation, i, shape, text);
    }
    Term output = read_output(text, cursor);
    equation.output = expand_ellipsis(&output, ellipsis_axes);
    LabelSet kept = labels_as_set(&equation.output);
    if ((kept & ~known) || __builtin_popcountll(kept) != equation.output.count)
        fail("the result of equation '%s' repeats a letter, or has one that no input has", text);
    return equation;
}
