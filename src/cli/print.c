// Formatting results.
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "cli.h"

json_t *parse_report(char *text, ampc_error *error) {
    json_t *json = json_loads(text, 0, NULL);
    ampc_text_free(text);
    if (!json)
        *error = NO_MEMORY;
    return json;
}

json_t *model_report(const ampc_model *model, ampc_report report, ampc_error *error) {
    char *text = NULL;
    return ampc_model_report(model, report, &text, error) ? NULL : parse_report(text, error);
}

int print_report(const ampc_model *model, ampc_report report) {
    ampc_error error;
    char *text = NULL;
    if (ampc_model_report(model, report, &text, &error))
        return report_error(&error);
    fputs(text, stdout);
    ampc_text_free(text);
    return EXIT_DONE;
}

void print_json(const json_t *json) {
    json_dumpf(json, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
}

// Of the UTF-8 character at `c`; 0 for a stray byte.
static size_t character_length(const unsigned char *c) {
    if (c[0] < 0xc2 || c[0] > 0xf4)
        return c[0] < 0x80;
    size_t length = 2 + (c[0] >= 0xe0) + (c[0] >= 0xf0);
    for (size_t i = 1; i < length; i++)
        if ((c[i] & 0xc0) != 0x80)
            return 0;
    return length;
}

// A control code, or one of U+2028 to U+202E and U+2066 to U+2069, which break or reorder the line.
static bool is_command(const unsigned char *c) {
    if (c[0] == 0xe2)
        return (c[1] == 0x80 && c[2] >= 0xa8 && c[2] <= 0xae) ||
               (c[1] == 0x81 && c[2] >= 0xa6 && c[2] <= 0xa9);
    return c[0] < ' ' || c[0] == 0x7f || (c[0] == 0xc2 && c[1] < 0xa0);
}

void print_text(FILE *stream, const char *before, const char *text) {
    fputs(before, stream);
    for (const unsigned char *c = (const unsigned char *)text; *c;) {
        size_t length = character_length(c);
        if (length == 0 || is_command(c))
            fputc('?', stream);
        else
            fwrite(c, 1, length, stream);
        c += length ? length : 1;
    }
}

Label label(const char *format, ...) {
    Label made;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(made.chars, sizeof made.chars, format, arguments);
    va_end(arguments);
    return made;
}

Label size_label(uint64_t bytes) {
    static const char *const UNITS[] = {"B", "kB", "MB", "GB", "TB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 999.95 && unit < 4; unit++)
        amount /= 1000;
    return label("%.*f %s", unit > 0, amount, UNITS[unit]);
}

Label count_label(int64_t number) {
    if (number > -1000 && number < 1000)
        return label("%" PRId64, number);
    return label("%s,%03" PRIdMAX, count_label(number / 1000).chars, imaxabs(number % 1000));
}

Label error_label(const json_t *error) {
    return json_is_number(error) ? label("%.1e", json_number_value(error)) : label("unbounded");
}

Label shell_label(const char *word) {
    static const char PLAIN[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,@%";
    if (!word[strspn(word, PLAIN)])
        return label("%s", word);
    Label quoted = {""};
    for (const char *c = word; *c; c++)
        quoted = label(*c == '\'' ? "%s'\\'%c" : "%s%c", quoted.chars, *c);
    return label("'%s'", quoted.chars);
}

json_t *group_by(const json_t *items, Label (*key_of)(const json_t *item)) {
    json_t *groups = json_object();
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        Label key = key_of(item);
        if (!json_object_get(groups, key.chars))
            json_object_set_new_nocheck(groups, key.chars, json_array());
        json_array_append(json_object_get(groups, key.chars), item);
    }
    return groups;
}

void table_add(Table *table, const char *const *cells) {
    if (!table->rows)
        table->rows = json_array();
    json_t *row = json_array();
    for (size_t column = 0; table->alignments[column]; column++)
        json_array_append_new(row, json_string_nocheck(cells[column] ? cells[column] : ""));
    json_array_append_new(table->rows, row);
}

static const char *cell_at(const Table *table, size_t row, size_t column) {
    const char *cell = json_string_value(json_array_get(json_array_get(table->rows, row), column));
    return cell ? cell : "";
}

static int width_of(const char *text) {
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

void table_print(Table *table) {
    table_print_to(stdout, table);
}

void table_print_to(FILE *stream, Table *table) {
    // One very long name should not push all other rows off the screen.
    enum { WIDEST = 64, GAP = 2 };
    size_t rows = json_array_size(table->rows), columns = strlen(table->alignments);
    int widths[MAX_COLUMNS] = {0};
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++) {
            int width = width_of(cell_at(table, row, column));
            if (width > widths[column])
                widths[column] = width < WIDEST ? width : WIDEST;
        }
    for (size_t row = 0; row < rows; row++) {
        int owed = 0; // spaces are printed only before text, so that none trail
        for (size_t column = 0; column < columns; column++) {
            const char *cell = cell_at(table, row, column);
            int spare = widths[column] > width_of(cell) ? widths[column] - width_of(cell) : 0;
            int before = table->alignments[column] == 'r' ? spare : 0;
            owed += GAP + before;
            if (*cell) {
                fprintf(stream, "%*s", owed, "");
                print_text(stream, "", cell);
                owed = 0;
            }
            owed += spare - before;
        }
        fputc('\n', stream);
    }
    json_decref(table->rows);
    table->rows = NULL;
}
