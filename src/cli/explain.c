// ampc explain: each node's precision, and why.
#include <string.h>

#include "cli.h"

static Label reason_of(const json_t *entry) {
    const char *detail = text_at(entry, "detail");
    return label("%s%s%s", text_at(entry, "text"), *detail ? ": " : "", detail);
}

static Label name_of(const json_t *entry) {
    const char *name = text_at(entry, "name"), *graph = text_at(entry, "graph");
    return label("%s%s%s", *name ? name : text_at(entry, "output"), *graph ? " in " : "", graph);
}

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

// A node has one row, or one for each type variable if they differ.
static void print_nodes(const json_t *nodes) {
    Table table = {"llll"};
    TABLE_ROW(&table, "node", "operator", "precision", "reason");
    for (size_t first = 0, end = 0; first < json_array_size(nodes); first = end) {
        bool uniform = is_uniform(nodes, first, &end);
        for (size_t i = first; i < (uniform ? first + 1 : end); i++) {
            const json_t *entry = json_array_get(nodes, i);
            Label precision = label("%s%s%s", uniform ? "" : text_at(entry, "variable"),
                                    uniform ? "" : "=", text_at(entry, "precision"));
            TABLE_ROW(&table, name_of(entry).chars, text_at(entry, "op"), precision.chars,
                      reason_of(entry).chars);
        }
    }
    table_print(&table);
}

// Only what would not be guessed: weights follow their users, and the interface stays.
static void print_exceptions(const char *noun, const json_t *list) {
    Table table = {"lll"};
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        const char *reason = text_at(entry, "reason");
        if (strcmp(reason, "users") == 0 || strcmp(reason, "interface") == 0)
            continue;
        if (!table.rows) {
            putchar('\n');
            TABLE_ROW(&table, noun, "precision", "reason");
        }
        TABLE_ROW(&table, name_of(entry).chars, text_at(entry, "precision"),
                  reason_of(entry).chars);
    }
    table_print(&table);
}

static int print_plan(const ampc_model *mixed) {
    ampc_error error;
    json_t *plan = model_report(mixed, AMPC_REPORT_PLAN, &error);
    if (!plan)
        return report_error(&error);
    print_nodes(json_object_get(plan, "nodes"));
    print_exceptions("input", json_object_get(plan, "inputs"));
    print_exceptions("output", json_object_get(plan, "outputs"));
    print_exceptions("weight", json_object_get(plan, "weights"));
    json_decref(plan);
    return EXIT_DONE;
}

static int explain(const Arguments *arguments) {
    ampc_error error;
    ampc_model *mixed = load_and_convert(arguments, &error);
    if (!mixed)
        return report_error(&error);
    clear_progress();
    int status = flag(arguments, "ir")     ? print_report(mixed, AMPC_REPORT_IR)
                 : flag(arguments, "json") ? print_report(mixed, AMPC_REPORT_PLAN)
                                           : print_plan(mixed);
    ampc_model_free(mixed);
    return status;
}

const Command EXPLAIN = {
    .name = "explain",
    .synopsis = "MODEL [FLAGS]",
    .summary = "Show the precision that convert would give each node, and why",
    .groups = GROUPS(GROUP(NULL, {"ir", NULL, "print the converted graph as text"}), &POLICY_FLAGS,
                     &INTERFACE_FLAGS, &CALIBRATION_FLAGS),
    .run = explain,
};
