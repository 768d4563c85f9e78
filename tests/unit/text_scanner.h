// Reads the words of the IR's text form.
#pragma once

#include "ir/ir.h"

// Every function below first skips white space and comments.
typedef struct {
    Arena *arena; // for names and strings
    const char *source, *at;
} Scanner;

// Until the subject is closed, failures begin with the scanner's line.
void subject_open_line(Subject *subject, const Scanner *scanner);
_Noreturn void fail_expecting(Scanner *scanner, const char *what);

char scan_peek(Scanner *scanner);
// Takes the punctuation or the whole word, if it comes next.
bool scan_accept(Scanner *scanner, const char *token);
void scan_expect(Scanner *scanner, const char *token);
// Steps through a list whose opening bracket was taken, and takes its commas and its end:
// for (size_t i = 0; scan_item(scanner, i, ")"); i++)
bool scan_item(Scanner *scanner, size_t index, const char *end);

const char *scan_name(Scanner *scanner); // bare or quoted
Bytes scan_string(Scanner *scanner);     // followed by a NUL

typedef enum { NUMBER_NONE, NUMBER_INTEGER, NUMBER_REAL } NumberKind;
NumberKind scan_peek_number(Scanner *scanner);
double scan_real(Scanner *scanner);
// Fails unless the number fits the integer type. A uint64 keeps its bits.
int64_t scan_integer(Scanner *scanner, DType dtype);
