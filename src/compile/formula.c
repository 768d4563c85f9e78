#include "compile/formula.h"

#include <math.h>

#include "base/text.h"

// This bounds the recursion too.
enum { LONGEST_FORMULA = 511 };

typedef struct {
    const char *next;
    NameValue *value_of;
    void *context;
    bool has_failed;
    char name[LONGEST_FORMULA + 1];
} Reader;

// Thirds are not exact, and 64/3 - 1/3 must not be rounded down to 20.
static double snapped(double x) {
    return fabs(x - round(x)) < 1e-9 ? round(x) : x;
}

static double identity(double x) {
    return x;
}

static double quotient(double a, double b) {
    return a / b;
}

static double floor_quotient(double a, double b) {
    return floor(snapped(a / b));
}

static double ceil_quotient(double a, double b) {
    return ceil(snapped(a / b));
}

static double modulo(double a, double b) {
    return a - b * floor_quotient(a, b);
}

typedef struct {
    const char *name;
    double (*unary)(double);
    double (*binary)(double, double); // which folds any number of arguments
} Operation;

static const Operation FUNCTIONS[] = {
    {"floor", floor},
    {"FloorToInt", floor},
    {"ceil", ceil},
    {"ceiling", ceil},
    {"CeilToInt", ceil},
    {"int", trunc},
    {"TruncToInt", trunc},
    {"RoundToInt", rint},
    {"Abs", fabs},
    {"ToFloat", identity},
    {"Max", .binary = fmax},
    {"max", .binary = fmax},
    {"Min", .binary = fmin},
    {"min", .binary = fmin},
    {"Mod", .binary = modulo},
    {"PythonMod", .binary = modulo},
    {"FloorDiv", .binary = floor_quotient},
    {"CleanDiv", .binary = floor_quotient},
    {"CeilDiv", .binary = ceil_quotient},
    {"IntTrueDiv", .binary = quotient},
    {"FloatTrueDiv", .binary = quotient},
    {"PowByNatural", .binary = pow},
};

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || (c & 0x80);
}

static void skip_spaces(Reader *reader) {
    reader->next += strspn(reader->next, " ");
}

static bool take(Reader *reader, const char *token) {
    skip_spaces(reader);
    bool is_there = strncmp(reader->next, token, strlen(token)) == 0;
    reader->next += is_there ? strlen(token) : 0;
    return is_there;
}

static double give_up(Reader *reader) {
    reader->has_failed = true;
    return NAN;
}

static double closed(Reader *reader, double value) {
    return take(reader, ")") ? value : give_up(reader);
}

// strtod() would follow the host's locale.
static double read_number(Reader *reader) {
    double digits = 0, scale = 1;
    while (is_digit(*reader->next))
        digits = 10 * digits + (*reader->next++ - '0');
    if (*reader->next == '.')
        for (reader->next++; is_digit(*reader->next); scale *= 10)
            digits = 10 * digits + (*reader->next++ - '0');
    return digits / scale;
}

// People name sizes "input.1_dim0" and "batch size" too.
static const char *read_name(Reader *reader) {
    size_t length = 0;
    for (const char *c = reader->next;
         is_letter(*c) || is_digit(*c) || *c == '.' || (*c == ' ' && is_letter(c[1])); c++)
        reader->name[length++] = *c;
    reader->name[length] = '\0';
    reader->next += length;
    return reader->name;
}

static double read_sum(Reader *reader);

static double read_call(Reader *reader, const char *name) {
    for (const Operation *function = FUNCTIONS; function < FUNCTIONS + COUNT_OF(FUNCTIONS);
         function++) {
        if (!same(function->name, name))
            continue;
        double value = read_sum(reader);
        while (function->binary && take(reader, ","))
            value = function->binary(value, read_sum(reader));
        return closed(reader, function->unary ? function->unary(snapped(value)) : value);
    }
    return give_up(reader);
}

static double read_operand(Reader *reader) {
    if (take(reader, "("))
        return closed(reader, read_sum(reader));
    if (is_digit(*reader->next))
        return read_number(reader);
    if (!is_letter(*reader->next))
        return give_up(reader);
    const char *name = read_name(reader);
    return take(reader, "(") ? read_call(reader, name) : reader->value_of(reader->context, name);
}

static double read_power(Reader *reader) {
    if (take(reader, "-"))
        return -read_power(reader);
    double base = read_operand(reader);
    return take(reader, "**") ? pow(base, read_power(reader)) : base;
}

static double read_product(Reader *reader) {
    for (double value = read_power(reader);;)
        if (take(reader, "*"))
            value *= read_power(reader);
        else if (take(reader, "//"))
            value = floor_quotient(value, read_power(reader));
        else if (take(reader, "/"))
            value /= read_power(reader);
        else if (take(reader, "%"))
            value = modulo(value, read_power(reader));
        else
            return value;
}

static double read_sum(Reader *reader) {
    for (double value = read_product(reader);;)
        if (take(reader, "+"))
            value += read_product(reader);
        else if (take(reader, "-"))
            value -= read_product(reader);
        else
            return value;
}

bool formula_evaluate(const char *text, NameValue *value_of, void *context, double *value) {
    if (strlen(text) > LONGEST_FORMULA)
        return false;
    Reader reader = {text, value_of, context};
    *value = snapped(read_sum(&reader));
    skip_spaces(&reader);
    return !reader.has_failed && !*reader.next;
}
