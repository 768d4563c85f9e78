// ampc inspect: what a model holds.
#include <inttypes.h>
#include <string.h>

#include "cli.h"

static Label shape_label(const json_t *shape) {
    Label dims = {""};
    for (size_t axis = 0; axis < json_array_size(shape); axis++) {
        const json_t *dim = json_array_get(shape, axis);
        Label size = json_is_integer(dim)
                         ? label("%" JSON_INTEGER_FORMAT, json_integer_value(dim))
                         : label("%s", json_is_string(dim) ? json_string_value(dim) : "?");
        dims = label("%s%s%s", dims.chars, axis ? ", " : "", size.chars);
    }
    return json_is_array(shape) ? label("[%.509s]", dims.chars) : label("any shape");
}

static void print_header(const char *path, json_t *contents) {
    print_text(stdout, "", path);
    printf(": IR version %" PRId64, integer_at(contents, "ir_version"));
    const char *domain = NULL;
    json_t *version = NULL;
    json_object_foreach(json_object_get(contents, "opsets"), domain, version) {
        print_text(stdout, ", ", strcmp(domain, "ai.onnx") == 0 ? "opset" : domain);
        printf(" %" JSON_INTEGER_FORMAT, json_integer_value(version));
    }
    if (*text_at(contents, "producer"))
        print_text(stdout, ", made by ", text_at(contents, "producer"));
    printf("\n");
}

static void print_interface(const char *title, const json_t *list) {
    printf("\n%s\n", title);
    Table table = {"lll"};
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        TABLE_ROW(&table, text_at(entry, "name"), text_at(entry, "type"),
                  shape_label(json_object_get(entry, "shape")).chars);
    }
    table_print(&table);
}

static void print_operators(json_t *operators, const json_t *totals) {
    printf("\nOperators\n");
    Table table = {"lr"};
    const char *name = NULL;
    json_t *count = NULL;
    json_object_foreach(operators, name, count)
        TABLE_ROW(&table, name, count_label(json_integer_value(count)).chars);
    TABLE_ROW(&table, "total", count_label(integer_at(totals, "nodes")).chars);
    table_print(&table);
}

static void print_weights(const json_t *weights, const json_t *totals) {
    printf("\nWeights\n");
    Table table = {"lllrr"};
    TABLE_ROW(&table, "name", "type", "shape", "count", "bytes");
    for (size_t i = 0; i < json_array_size(weights); i++) {
        const json_t *weight = json_array_get(weights, i);
        TABLE_ROW(&table, text_at(weight, "name"), text_at(weight, "type"),
                  shape_label(json_object_get(weight, "shape")).chars,
                  count_label(integer_at(weight, "count")).chars,
                  count_label(integer_at(weight, "bytes")).chars);
    }
    TABLE_ROW(&table, "total", "", "", count_label(integer_at(totals, "count")).chars,
              count_label(integer_at(totals, "bytes")).chars);
    table_print(&table);
}

static int print_contents(const Arguments *arguments, const ampc_model *model) {
    ampc_error error;
    json_t *contents = model_report(model, AMPC_REPORT_CONTENTS, &error);
    if (!contents)
        return report_error(&error);
    if (flag(arguments, "json")) {
        print_json(contents);
    } else {
        const json_t *totals = json_object_get(contents, "totals");
        print_header(arguments->model_path, contents);
        print_interface("Inputs", json_object_get(contents, "inputs"));
        print_interface("Outputs", json_object_get(contents, "outputs"));
        print_operators(json_object_get(contents, "operators"), totals);
        print_weights(json_object_get(contents, "weights"), totals);
    }
    json_decref(contents);
    return EXIT_DONE;
}

static int inspect(const Arguments *arguments) {
    ampc_error error;
    ampc_model *model = NULL;
    if (ampc_model_load(arguments->model_path, &model, &error))
        return report_error(&error);
    int status = flag(arguments, "ir") ? print_report(model, AMPC_REPORT_IR)
                                       : print_contents(arguments, model);
    ampc_model_free(model);
    return status;
}

const Command INSPECT = {
    .name = "inspect",
    .synopsis = "MODEL",
    .summary = "Show a model's inputs, outputs, opsets, operators and weights",
    .groups = GROUPS(GROUP(NULL, {"ir", NULL, "print the graph as text"})),
    .run = inspect,
};
