#include "text_scanner.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "ir/text.h"

static void describe_line(const void *thing, char *text, size_t size) {
    const Scanner *scanner = thing;
    size_t line = 1;
    for (const char *c = scanner->source; c < scanner->at; c++)
        line += *c == '\n';
    snprintf(text, size, "line %zu", line);
}

void subject_open_line(Subject *subject, const Scanner *scanner) {
    subject_open(subject, describe_line, scanner);
}

void fail_expecting(Scanner *scanner, const char *what) {
    enum { SHOWN = 24 };
    if (!scan_peek(scanner))
        fail("expected %s, but the text ends", what);
    int length = (int)MIN(strcspn(scanner->at, "\n"), SHOWN);
    fail("expected %s at \"%.*s\"", what, length, scanner->at);
}

char scan_peek(Scanner *scanner) {
    for (;;) {
        scanner->at += strspn(scanner->at, " \t\r\n");
        if (*scanner->at != '#')
            return *scanner->at;
        scanner->at += strcspn(scanner->at, "\n");
    }
}

bool scan_accept(Scanner *scanner, const char *token) {
    scan_peek(scanner);
    size_t length = strlen(token);
    if (strncmp(scanner->at, token, length) != 0 || word_length(scanner->at) > length)
        return false;
    scanner->at += length;
    return true;
}

void scan_expect(Scanner *scanner, const char *token) {
    if (!scan_accept(scanner, token))
        fail_expecting(scanner, arena_format(scanner->arena, "'%s'", token));
}

bool scan_item(Scanner *scanner, size_t index, const char *end) {
    if (scan_accept(scanner, end))
        return false;
    if (index > 0 && !scan_accept(scanner, ","))
        fail_expecting(scanner, arena_format(scanner->arena, "',' or '%s'", end));
    return true;
}

// Reads what follows a backslash: a quote, a backslash, or x and two hexadecimal digits.
static uint8_t scan_escape(Scanner *scanner) {
    const char *at = scanner->at;
    if (*at == '"' || *at == '\\')
        return (uint8_t)*scanner->at++;
    if (*at != 'x' || !isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2]))
        fail_expecting(scanner, "\\\", \\\\ or \\xNN");
    scanner->at += 3;
    return (uint8_t)strtoul((char[]){at[1], at[2], '\0'}, NULL, 16);
}

Bytes scan_string(Scanner *scanner) {
    scan_expect(scanner, "\"");
    VEC(uint8_t) bytes = {0};
    while (*scanner->at != '"') {
        if (!*scanner->at || *scanner->at == '\n')
            fail("a string has no closing quote");
        uint8_t byte = (uint8_t)*scanner->at++;
        PUSH(scanner->arena, bytes, byte == '\\' ? scan_escape(scanner) : byte);
    }
    scanner->at++;
    PUSH(scanner->arena, bytes, 0);
    return (Bytes){bytes.items, bytes.count - 1};
}

const char *scan_name(Scanner *scanner) {
    if (scan_peek(scanner) == '"')
        return (const char *)scan_string(scanner).data;
    size_t length = word_length(scanner->at);
    const char *name = arena_string(scanner->arena, scanner->at, length);
    if (!name_is_bare(name))
        fail_expecting(scanner, "a name");
    scanner->at += length;
    return name;
}

NumberKind scan_peek_number(Scanner *scanner) {
    scan_peek(scanner);
    char *end = NULL;
    (void)strtod(scanner->at, &end);
    size_t length = (size_t)(end - scanner->at);
    // "info" begins with a number, as strtod sees it.
    if (length == 0 || word_length(scanner->at) > length)
        return NUMBER_NONE;
    return strspn(scanner->at, "+-0123456789") >= length ? NUMBER_INTEGER : NUMBER_REAL;
}

double scan_real(Scanner *scanner) {
    if (scan_peek_number(scanner) == NUMBER_NONE)
        fail_expecting(scanner, "a number");
    char *end = NULL;
    double real = strtod(scanner->at, &end);
    scanner->at = end;
    return real;
}

int64_t scan_integer(Scanner *scanner, DType dtype) {
    if (scan_peek_number(scanner) != NUMBER_INTEGER)
        fail_expecting(scanner, "an integer");
    bool is_signed = dtype_in(dtype, SIGNED_INTEGERS), is_negative = *scanner->at == '-';
    uint64_t largest = dtype == DTYPE_BOOL ? 1 : UINT64_MAX >> (64 - dtype_bits(dtype) + is_signed);
    uint64_t most_negative = is_signed ? largest + 1 : 0;
    char *end = NULL;
    errno = 0;
    uint64_t magnitude = strtoull(scanner->at + is_negative, &end, 10);
    if (errno == ERANGE || magnitude > (is_negative ? most_negative : largest))
        fail("%.*s does not fit %s", (int)(end - scanner->at), scanner->at, dtype_name(dtype));
    scanner->at = end;
    return (int64_t)(is_negative ? -magnitude : magnitude);
}
