// Prints the text form, leaving out whatever the parser would assume.
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "ir/schema.h"
#include "ir/text.h"

static const struct {
    const char *word;
    AttrKind member;
} KINDS[] = {
    [ATTR_UNDEFINED] = {"undefined", ATTR_UNDEFINED},
    [ATTR_FLOAT] = {"float", ATTR_FLOAT},
    [ATTR_FLOATS] = {"floats", ATTR_FLOAT},
    [ATTR_INT] = {"int", ATTR_INT},
    [ATTR_INTS] = {"ints", ATTR_INT},
    [ATTR_STRING] = {"string", ATTR_STRING},
    [ATTR_STRINGS] = {"strings", ATTR_STRING},
    [ATTR_TENSOR] = {"tensor", ATTR_TENSOR},
    [ATTR_TENSORS] = {"tensors", ATTR_TENSOR},
    [ATTR_GRAPH] = {"graph", ATTR_GRAPH},
    [ATTR_GRAPHS] = {"graphs", ATTR_GRAPH},
    [ATTR_SPARSE_TENSOR] = {"sparse_tensor", ATTR_SPARSE_TENSOR},
    [ATTR_SPARSE_TENSORS] = {"sparse_tensors", ATTR_SPARSE_TENSOR},
    [ATTR_TYPE] = {"type", ATTR_TYPE},
    [ATTR_TYPES] = {"types", ATTR_TYPE},
};

const char *attr_kind_word(AttrKind kind) {
    return KINDS[(size_t)kind < COUNT_OF(KINDS) ? kind : ATTR_UNDEFINED].word;
}

AttrKind attr_member_kind(AttrKind kind) {
    return KINDS[(size_t)kind < COUNT_OF(KINDS) ? kind : ATTR_UNDEFINED].member;
}

int64_t implied_ir_version(const Model *model) {
    enum { FIRST_WITH_FREE_INITIALIZERS = 4, FIRST_WITH_FUNCTIONS = 8 };
    int64_t least = model->functions.count ? FIRST_WITH_FUNCTIONS : FIRST_WITH_FREE_INITIALIZERS;
    return MAX(schema_ir_version_for(opset_version(&model->opsets, "")), least);
}

size_t word_length(const char *at) {
    static const char CHARACTERS[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_/.0123456789";
    return *at == '.' || isdigit((unsigned char)*at) ? 0 : strspn(at, CHARACTERS);
}

bool name_is_bare(const char *name) {
    return *name && !name[word_length(name)] && !same(name, "_") && !same(name, "return") &&
           !same(name, "sparse");
}

enum { SHOWN_ELEMENTS = 8 };

typedef struct {
    Text *out;
    int indent;
    const Declaration **value_info; // by value id
} Printer;

static void print_body(Printer *printer, const Graph *graph);

static void print_separator(Text *out, size_t index) {
    if (index > 0)
        text_add(out, ", ");
}

static void print_string(Text *out, Bytes string) {
    text_add(out, "\"");
    for (size_t i = 0; i < string.size; i++) {
        uint8_t byte = string.data[i];
        if (byte < ' ' || byte > '~')
            text_add(out, "\\x%02x", byte);
        else
            text_add(out, "%s%c", byte == '"' || byte == '\\' ? "\\" : "", byte);
    }
    text_add(out, "\"");
}

static void print_name(Text *out, const char *name) {
    if (name_is_bare(name))
        text_add(out, "%s", name);
    else
        print_string(out, (Bytes){(const uint8_t *)name, strlen(name)});
}

static double rounded_to(DType dtype, double real) {
    if (dtype_in(dtype, HALVES))
        return half_to_float(half_format(dtype), half_from_double(half_format(dtype), real));
    return dtype == DTYPE_F32 ? (float)real : real;
}

// With the fewest digits that give the same number of that type again.
static void print_real(Text *out, DType dtype, double real) {
    if (real == trunc(real) && fabs(real) < 1e9) {
        text_add(out, "%.0f", real);
        return;
    }
    char digits[32] = "nan";
    for (int precision = 1; precision <= 17 && !isnan(real); precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, real);
        if (rounded_to(dtype, strtod(digits, NULL)) == real)
            break;
    }
    text_add(out, "%s", digits);
}

static void print_element(Text *out, const Literal *literal, int64_t index) {
    union {
        uint64_t natural; // little-endian, so a narrower integer fills its low bits
        double real;
        float single;
        uint16_t half;
    } number = {0};
    literal_read(literal, index, 1, &number);
    DType dtype = literal->dtype;
    uint64_t sign = dtype_in(dtype, SIGNED_INTEGERS) ? (uint64_t)1 << (dtype_bits(dtype) - 1) : 0;
    if (dtype == DTYPE_F64)
        print_real(out, dtype, number.real);
    else if (dtype == DTYPE_F32)
        print_real(out, dtype, number.single);
    else if (dtype_in(dtype, HALVES))
        print_real(out, dtype, half_to_float(half_format(dtype), number.half));
    else if (sign)
        text_add(out, "%" PRId64, (int64_t)((number.natural ^ sign) - sign));
    else
        text_add(out, "%" PRIu64, number.natural);
}

static bool repeats_every(const Literal *literal, int64_t period) {
    enum { PIECE = 1024 };
    uint8_t bytes[(PIECE + SHOWN_ELEMENTS) * sizeof(uint64_t)];
    size_t size = dtype_size(literal->dtype);
    for (int64_t first = 0; first + period < literal->count; first += PIECE) {
        int64_t compared = MIN(literal->count - first - period, PIECE);
        literal_read(literal, first, compared + period, bytes);
        if (memcmp(bytes, bytes + (size_t)period * size, (size_t)compared * size) != 0)
            return false;
    }
    return true;
}

// How many of the first elements say it all; 0 if that is too many to show.
static int64_t sufficient_elements(const Literal *literal) {
    if (literal->count <= SHOWN_ELEMENTS)
        return literal->count;
    for (int64_t period = 1; period <= SHOWN_ELEMENTS; period++)
        if (repeats_every(literal, period))
            return period;
    return 0;
}

static void print_elements(Text *out, const Literal *literal) {
    if (literal->count == 0 || !dtype_in(literal->dtype, RUNNABLE)) {
        text_add(out, "{%s}", literal->count ? "..." : "");
        return;
    }
    int64_t sufficient = sufficient_elements(literal);
    text_add(out, "{");
    for (int64_t i = 0; i < (sufficient ? sufficient : SHOWN_ELEMENTS / 2); i++) {
        print_separator(out, (size_t)i);
        print_element(out, literal, i);
    }
    text_add(out, "%s}", sufficient ? "" : ", ...");
}

// `link` stands between the shape and the values.
static void print_literal(Text *out, const Literal *literal, const char *link) {
    text_add(out, "%s[", dtype_name(literal->dtype));
    for (size_t i = 0; i < literal->rank; i++)
        text_add(out, "%s%" PRId64, i ? "," : "", literal->dims[i]);
    text_add(out, "]%s", link);
    if (!literal->sparse_values) {
        print_elements(out, literal);
        return;
    }
    text_add(out, "sparse(");
    print_literal(out, literal->sparse_values, " ");
    text_add(out, ", ");
    print_literal(out, literal->sparse_indices, " ");
    text_add(out, ")");
}

static void print_dims(Text *out, const Declaration *declaration) {
    text_add(out, "[");
    for (int i = 0; i < declaration->rank; i++) {
        Dim dim = declaration->dims[i];
        text_add(out, "%s", i ? "," : "");
        if (dim.symbol)
            print_name(out, dim.symbol);
        else if (dim.size >= 0)
            text_add(out, "%" PRId64, dim.size);
        else
            text_add(out, "?");
    }
    text_add(out, "]");
}

static bool is_known(Type type) {
    return type.container != CONTAINER_UNKNOWN || type.dtype;
}

// The value's own type wins over the declared one, as in the written file.
static void print_typed(Text *out, const Value *value, const Declaration *declaration) {
    print_name(out, value->name);
    Type type = declaration && !value->type.dtype && is_known(declaration->type) ? declaration->type
                                                                                 : value->type;
    bool has_shape = declaration && declaration->rank >= 0;
    if (is_known(type) || has_shape)
        text_add(out, ": %s", type_name(out->arena, type));
    if (has_shape)
        print_dims(out, declaration);
}

static void print_graph(Printer *printer, const Graph *graph, const char *default_name) {
    text_add(printer->out, "graph ");
    if (!same(graph->name, default_name)) {
        print_name(printer->out, graph->name);
        text_add(printer->out, " ");
    }
    print_body(printer, graph);
}

static void print_member(Printer *printer, const Attribute *attribute, size_t i) {
    Text *out = printer->out;
    size_t start = out->length;
    switch (attr_member_kind(attribute->kind)) {
    case ATTR_INT:
        text_add(out, "%" PRId64, attribute->ints[i]);
        break;
    case ATTR_FLOAT:
        print_real(out, DTYPE_F32, attribute->floats[i]);
        if (start + strspn(out->chars + start, "-0123456789") == out->length)
            text_add(out, ".0");
        break;
    case ATTR_STRING:
        print_string(out, attribute->strings[i]);
        break;
    case ATTR_GRAPH:
        print_graph(printer, attribute->graphs[i], attribute->name);
        break;
    case ATTR_TYPE:
        text_add(out, "type %s", type_name(out->arena, *attribute->type));
        break;
    default:
        print_literal(out, attribute->tensors[i], " ");
    }
}

static void print_attribute(Printer *printer, const Attribute *attribute) {
    Text *out = printer->out;
    const char *kind = attr_kind_word(attribute->kind);
    AttrKind member = attr_member_kind(attribute->kind);
    print_name(out, attribute->name);
    if (attribute->reference) {
        text_add(out, ": %s = $", kind);
        print_name(out, attribute->reference);
    } else if (attribute->count == 0 || attribute->kind == ATTR_TYPES || !member) {
        text_add(out, ": %s = []", kind);
    } else if (member == attribute->kind) {
        text_add(out, "=");
        print_member(printer, attribute, 0);
    } else {
        text_add(out, "=[");
        for (size_t i = 0; i < attribute->count; i++) {
            print_separator(out, i);
            print_member(printer, attribute, i);
        }
        text_add(out, "]");
    }
}

static void print_attributes(Printer *printer, const Attribute *attributes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        text_add(printer->out, "%s", i ? ", " : "<");
        print_attribute(printer, &attributes[i]);
    }
    text_add(printer->out, "%s", count ? ">" : "");
}

static void print_operator(Text *out, const char *domain, const char *name, const char *overload) {
    if (*domain) {
        print_name(out, domain);
        text_add(out, "::");
    }
    print_name(out, name);
    if (*overload) {
        text_add(out, ":");
        print_name(out, overload);
    }
}

static void print_node(Printer *printer, const Node *node) {
    Text *out = printer->out;
    for (size_t i = 0; i < node->output_count; i++) {
        const Value *output = node->outputs[i];
        print_separator(out, i);
        if (output)
            print_typed(out, output, printer->value_info[output->id]);
        else
            text_add(out, "_");
    }
    text_add(out, "%s= ", node->output_count ? " " : "");
    print_operator(out, node->domain, node->op_type, node->overload);
    print_attributes(printer, node->attributes.items, node->attributes.count);
    text_add(out, "(");
    for (size_t i = 0; i < node->input_count; i++) {
        print_separator(out, i);
        if (node_input(node, i))
            print_name(out, node_input(node, i)->name);
        else
            text_add(out, "_");
    }
    text_add(out, ")");
    if (*node->name) {
        text_add(out, " @");
        print_name(out, node->name);
    }
}

static void start_line(const Printer *printer) {
    text_add(printer->out, "\n%*s", 2 * printer->indent, "");
}

static void print_outputs(Text *out, const Graph *graph) {
    text_add(out, "return");
    for (size_t i = 0; i < graph->results->input_count; i++) {
        const Declaration *output = &graph->outputs[i];
        text_add(out, "%s", i ? ", " : " ");
        if (is_known(output->type) || output->rank >= 0)
            print_typed(out, output->value, output);
        else
            print_name(out, output->value->name);
    }
}

static void print_body(Printer *printer, const Graph *graph) {
    Text *out = printer->out;
    for (size_t i = 0; i < graph->value_info.count; i++)
        if (graph->value_info.items[i].value)
            printer->value_info[graph->value_info.items[i].value->id] = &graph->value_info.items[i];
    text_add(out, "(");
    for (size_t i = 0; i < graph->inputs.count; i++) {
        print_separator(out, i);
        print_typed(out, graph->inputs.items[i].value, &graph->inputs.items[i]);
    }
    text_add(out, ") {");
    printer->indent++;
    for (size_t i = 0; i < graph->initializers.count; i++) {
        start_line(printer);
        print_name(out, graph->initializers.items[i]->name);
        text_add(out, ": ");
        print_literal(out, graph->initializers.items[i]->initializer, " = ");
    }
    FOR_NODES(node, graph) {
        start_line(printer);
        print_node(printer, node);
    }
    start_line(printer);
    print_outputs(out, graph);
    printer->indent--;
    start_line(printer);
    text_add(out, "}");
}

static void print_opsets(Text *out, Opsets opsets, const char *after_each) {
    for (size_t i = 0; i < opsets.count; i++) {
        text_add(out, "opset ");
        if (*opsets.items[i].domain) {
            print_name(out, opsets.items[i].domain);
            text_add(out, " ");
        }
        text_add(out, "%" PRId64 "%s", opsets.items[i].version, after_each);
    }
}

static bool same_opsets(Opsets a, Opsets b) {
    for (size_t i = 0; i < a.count; i++)
        if (opset_version(&b, a.items[i].domain) != a.items[i].version)
            return false;
    return a.count == b.count;
}

static void print_function(Printer *printer, const Function *function, Opsets model_opsets) {
    Text *out = printer->out;
    text_add(out, "\nfunction ");
    print_operator(out, function->domain, function->name, function->overload);
    print_attributes(printer, function->defaults.items, function->defaults.count);
    text_add(out, " ");
    if (!same_opsets(function->opsets, model_opsets))
        print_opsets(out, function->opsets, " ");
    print_body(printer, function->body);
}

char *model_to_text(Arena *arena, const Model *model) {
    Arena *scratch = scratch_arena();
    Text out = text_new(scratch);
    Printer printer = {&out, 0, NEW_ARRAY(scratch, const Declaration *, model->value_count)};
    if (model->ir_version != implied_ir_version(model))
        text_add(&out, "ir %" PRId64 "\n", model->ir_version);
    print_opsets(&out, model->opsets, "\n");
    print_graph(&printer, model->graph, "main");
    for (size_t i = 0; i < model->functions.count; i++)
        print_function(&printer, &model->functions.items[i], model->opsets);
    text_add(&out, "\n");
    char *text = arena_string(arena, out.chars, out.length);
    arena_free(scratch);
    return text;
}
