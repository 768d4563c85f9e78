// ampc explain: each node's precision, and why.
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

// The plan's lists, in the order in which they are shown.
enum { NODES, LIST_COUNT = 4 };
static const struct {
    const char *key, *noun;
} LISTS[LIST_COUNT] = {
    {"nodes", "node"}, {"inputs", "input"}, {"outputs", "output"}, {"weights", "weight"}};

// ---- --only

static bool glob_matches(const char *glob, const char *name) {
    return *name && (strcmp(glob, name) == 0 || fnmatch(glob, name, 0) == 0);
}

// As in a rule, "node:" means a name alone.
static bool entry_matches(const char *glob, const json_t *entry) {
    static const char PREFIX[] = "node:";
    if (strncmp(glob, PREFIX, strlen(PREFIX)) == 0 && *text_at(entry, "op"))
        glob += strlen(PREFIX);
    else if (strcmp(glob, text_at(entry, "op")) == 0 && *glob)
        return true;
    return glob_matches(glob, text_at(entry, "name")) ||
           glob_matches(glob, text_at(entry, "output"));
}

// Marks the entries that match with the key "shown", and says whether there were any.
static bool mark_matches(const json_t *plan, const char *glob) {
    bool has_matched = false;
    for (int list = 0; list < LIST_COUNT; list++) {
        const json_t *entries = json_object_get(plan, LISTS[list].key);
        for (size_t i = 0; i < json_array_size(entries); i++)
            if (entry_matches(glob, json_array_get(entries, i)))
                has_matched |= !json_object_set(json_array_get(entries, i), "shown", json_true());
    }
    return has_matched;
}

static int report_unmatched(const json_t *plan, const char *glob) {
    Label wider = label("*%s*", glob);
    if (mark_matches(plan, wider.chars))
        return report_failure(AMPC_INVALID, "--only %s matches no whole name; did you mean '%s'?",
                              glob, wider.chars);
    return report_failure(AMPC_INVALID,
                          "--only %s matches no node, operator, input, output or weight", glob);
}

// Leaves in the plan's lists what the globs match.
static int keep_only(json_t *plan, const char *globs) {
    char *copy = strdup(globs);
    int status = copy ? EXIT_DONE : report_error(&NO_MEMORY);
    for (char *rest = copy; rest && status == EXIT_DONE;) {
        const char *glob = strsep(&rest, ",");
        glob += strspn(glob, " ");
        if (!*glob)
            status = report_usage("--only: the list '%s' has an empty item", globs);
        else if (!mark_matches(plan, glob))
            status = report_unmatched(plan, glob);
    }
    free(copy);
    for (int list = 0; list < LIST_COUNT; list++) {
        json_t *entries = json_object_get(plan, LISTS[list].key), *kept = json_array();
        for (size_t i = 0; i < json_array_size(entries); i++)
            if (json_object_del(json_array_get(entries, i), "shown") == 0)
                json_array_append(kept, json_array_get(entries, i));
        json_object_set_new(plan, LISTS[list].key, kept);
    }
    return status;
}

// ---- Rows, each with a "name", a "precision", the reason's "text", and perhaps "op" and "detail"

static bool agree_on(const char *key, const json_t *a, const json_t *b) {
    return b && strcmp(text_at(a, key), text_at(b, key)) == 0;
}

// Whether the entries from `first` on that describe one node all say the same. Sets their end.
static bool is_uniform(const json_t *nodes, size_t first, size_t *end) {
    const json_t *node = json_array_get(nodes, first);
    bool uniform = true;
    for (*end = first + 1;; ++*end) {
        const json_t *next = json_array_get(nodes, *end);
        if (!agree_on("output", node, next) || !agree_on("graph", node, next))
            return uniform;
        uniform &= agree_on("precision", node, next) && agree_on("reason", node, next);
    }
}

// Tells a rescale in the entry's detail.
static void describe_rescale(json_t *entry) {
    const json_t *exponents = json_object_get(entry, "rescale");
    if (!exponents)
        return;
    const char *detail = text_at(entry, "detail");
    Label words = label("%s%sits factors are rescaled by 2^%.0f and 2^%.0f", detail,
                        *detail ? "; " : "", json_number_value(json_array_get(exponents, 0)),
                        json_number_value(json_array_get(exponents, 1)));
    json_object_set_new(entry, "detail", json_string_nocheck(words.chars));
}

static void add_row(json_t *rows, json_t *entry, bool names_variable) {
    const char *name = text_at(entry, "name"), *graph = text_at(entry, "graph");
    Label place =
        label("%s%s%s", *name ? name : text_at(entry, "output"), *graph ? " in " : "", graph);
    Label precision = label("%s%s%s", names_variable ? text_at(entry, "variable") : "",
                            names_variable ? "=" : "", text_at(entry, "precision"));
    json_object_set_new(entry, "name", json_string_nocheck(place.chars));
    json_object_set_new(entry, "precision", json_string_nocheck(precision.chars));
    describe_rescale(entry);
    json_array_append(rows, entry);
}

// A node has one row, or one for each type variable if they differ.
static json_t *node_rows(const json_t *nodes) {
    json_t *rows = json_array();
    for (size_t first = 0, end = 0; first < json_array_size(nodes); first = end) {
        bool uniform = is_uniform(nodes, first, &end);
        for (size_t i = first; i < (uniform ? first + 1 : end); i++)
            add_row(rows, json_array_get(nodes, i), !uniform);
    }
    return rows;
}

// Unless asked, only what would not be guessed: weights follow their users, and the interface
// stays.
static json_t *tensor_rows(const json_t *tensors, bool is_asked) {
    json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const char *reason = text_at(json_array_get(tensors, i), "reason");
        if (is_asked || (strcmp(reason, "users") != 0 && strcmp(reason, "interface") != 0))
            add_row(rows, json_array_get(tensors, i), false);
    }
    return rows;
}

// ---- A line for each row, which suits grep and diff

static void print_rows(int list, const json_t *rows) {
    Table table = {list == NODES ? "llll" : "lll"};
    if (list == NODES)
        TABLE_ROW(&table, "node", "operator", "precision", "reason");
    else
        TABLE_ROW(&table, LISTS[list].noun, "precision", "reason");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *name = text_at(row, "name"), *precision = text_at(row, "precision");
        const char *detail = text_at(row, "detail");
        Label reason = label("%s%s%s", text_at(row, "text"), *detail ? ": " : "", detail);
        if (list == NODES)
            TABLE_ROW(&table, name, text_at(row, "op"), precision, reason.chars);
        else
            TABLE_ROW(&table, name, precision, reason.chars);
    }
    table_print(&table);
}

// ---- Rows by reason, which suits a terminal

static Label reason_key(const json_t *row) {
    return label("%s: %s%s", text_at(row, "precision"), text_at(row, "text"),
                 json_object_get(row, "rescale") ? ", and rescaled to fit" : "");
}

static Label operator_key(const json_t *row) {
    return label("%s", text_at(row, "op"));
}

static void add_line(Table *table, const json_t *row, size_t more) {
    const char *name = text_at(row, "name"), *op = text_at(row, "op");
    Label names =
        more ? label("%s and %s more", name, count_label((int64_t)more).chars) : label("%s", name);
    if (*op)
        TABLE_ROW(table, op, names.chars, text_at(row, "detail"));
    else
        TABLE_ROW(table, names.chars, text_at(row, "detail"));
}

// A long group has a line for each operator. Says whether that left any row out.
static bool print_group(const json_t *rows, bool is_asked) {
    enum { MOST_ROWS = 8 };
    Table table = {"lll"};
    if (is_asked || json_array_size(rows) <= MOST_ROWS) {
        for (size_t i = 0; i < json_array_size(rows); i++)
            add_line(&table, json_array_get(rows, i), 0);
    } else {
        json_t *operators = group_by(rows, operator_key), *alike = NULL;
        const char *op = NULL;
        json_object_foreach(operators, op, alike)
            add_line(&table, json_array_get(alike, 0), json_array_size(alike) - 1);
        json_decref(operators);
    }
    bool is_short = json_array_size(table.rows) < json_array_size(rows);
    table_print(&table);
    return is_short;
}

static bool print_groups(int list, const json_t *rows, bool is_asked) {
    json_t *groups = group_by(rows, reason_key), *group = NULL;
    const char *reason = NULL, *gap = "";
    bool is_short = false;
    json_object_foreach(groups, reason, group) {
        size_t count = json_array_size(group);
        print_text(stdout, gap, reason);
        printf(" (%s %s%s)\n", count_label((int64_t)count).chars, LISTS[list].noun,
               count == 1 ? "" : "s");
        is_short |= print_group(group, is_asked);
        gap = "\n";
    }
    json_decref(groups);
    return is_short;
}

static void print_plan(const json_t *plan, bool is_asked) {
    bool is_short = false;
    const char *gap = "";
    for (int list = 0; list < LIST_COUNT; list++) {
        const json_t *entries = json_object_get(plan, LISTS[list].key);
        json_t *rows = list == NODES ? node_rows(entries) : tensor_rows(entries, is_asked);
        if (json_array_size(rows) || (list == NODES && !is_asked)) {
            fputs(gap, stdout);
            if (isatty(STDOUT_FILENO))
                is_short |= print_groups(list, rows, is_asked);
            else
                print_rows(list, rows);
            gap = "\n";
        }
        json_decref(rows);
    }
    if (is_short)
        puts("\n--only GLOB lists all that it matches: try an operator, or '*' for everything.");
}

static int show(const Arguments *arguments, const ampc_model *mixed) {
    const char *only = flag(arguments, "only");
    if (flag(arguments, "ir") || (flag(arguments, "json") && !only))
        return print_report(mixed, flag(arguments, "ir") ? AMPC_REPORT_IR : AMPC_REPORT_PLAN);
    ampc_error error;
    json_t *plan = model_report(mixed, AMPC_REPORT_PLAN, &error);
    if (!plan)
        return report_error(&error);
    int status = only ? keep_only(plan, only) : EXIT_DONE;
    if (status == EXIT_DONE && flag(arguments, "json"))
        print_json(plan);
    else if (status == EXIT_DONE)
        print_plan(plan, only != NULL);
    json_decref(plan);
    return status;
}

static int explain(const Arguments *arguments) {
    if (flag(arguments, "only") && flag(arguments, "ir"))
        return report_usage("--ir prints the whole graph, so it cannot be given with --only");
    ampc_error error;
    ampc_model *mixed = load_and_convert(arguments, &error);
    if (!mixed)
        return report_error(&error);
    clear_progress();
    json_t *summary = model_report(mixed, AMPC_REPORT_SUMMARY, &error);
    warn_of_plan(summary);
    int status = summary ? show(arguments, mixed) : report_error(&error);
    json_decref(summary);
    ampc_model_free(mixed);
    return status;
}

const Command EXPLAIN = {
    .name = "explain",
    .synopsis = "MODEL [FLAGS]",
    .summary = "Show the precision that convert would give each node, and why",
    .groups = GROUPS(GROUP(NULL,
                           {"only", "GLOB", "show only these nodes or weights, or this operator",
                            IS_LIST | IS_SPELLED_OUT},
                           {"ir", NULL, "print the converted graph as text"}),
                     &POLICY_FLAGS, &INTERFACE_FLAGS, &CALIBRATION_FLAGS),
    .run = explain,
};
