// Recursive descent over the text form. Uses are bound to values at the end of their graph.
#include "ir/attribute.h"
#include "ir/edit.h"
#include "ir/text.h"
#include "support.h"
#include "text_scanner.h"

enum { MAX_NESTING = 100 };

typedef struct {
    const char *name; // null for an omitted input or output
    const char *at;   // in the source
    Declaration declaration;
} Mention;
typedef VEC(Mention) Mentions;

typedef struct {
    Use *use;
    const char *name, *at;
} Unbound;

typedef struct Scope {
    struct Scope *outer;
    int depth;
    Graph *graph;
    Map values;
    VEC(Unbound) unbound;
} Scope;

typedef struct {
    Scanner *in;
    Model *model;
    Arena *scratch;
    Scope *scope;
} Parser;

static Graph *parse_graph(Parser *parser, const char *default_name);

static DType parse_dtype(Scanner *in) {
    for (DType dtype = DTYPE_UNKNOWN; dtype < DTYPE_COUNT; dtype++)
        if (scan_accept(in, dtype_name(dtype)))
            return dtype;
    fail_expecting(in, "a type");
}

static bool accept_container(Scanner *in, const char *word) {
    if (!scan_accept(in, word))
        return false;
    scan_expect(in, "(");
    return true;
}

static Type parse_type(Scanner *in) {
    if (scan_accept(in, "other"))
        return (Type){CONTAINER_OTHER, DTYPE_UNKNOWN};
    bool optional = accept_container(in, "optional");
    bool sequence = accept_container(in, "seq");
    DType dtype = parse_dtype(in);
    for (int open = optional + sequence; open > 0; open--)
        scan_expect(in, ")");
    if (optional)
        return (Type){sequence ? CONTAINER_OPTIONAL_SEQUENCE : CONTAINER_OPTIONAL, dtype};
    return (Type){sequence ? CONTAINER_SEQUENCE : CONTAINER_TENSOR, dtype};
}

static Dim parse_dim(Scanner *in) {
    if (scan_accept(in, "?"))
        return (Dim){.size = -1};
    if (scan_peek_number(in) == NUMBER_INTEGER)
        return (Dim){.size = scan_integer(in, DTYPE_I64)};
    return (Dim){.size = -1, .symbol = scan_name(in)};
}

static Declaration parse_type_and_shape(Scanner *in) {
    Declaration declaration = {.type = parse_type(in), .rank = -1};
    if (scan_accept(in, "[")) {
        VEC(Dim) dims = {0};
        while (scan_item(in, dims.count, "]"))
            PUSH(in->arena, dims, parse_dim(in));
        declaration.rank = (int)dims.count;
        declaration.dims = dims.items;
    }
    return declaration;
}

static void parse_element(Scanner *in, DType dtype, uint8_t *element) {
    union {
        double real;
        float single;
        uint16_t half;
        int64_t integer; // little-endian, so its first bytes are any narrower integer
    } number;
    if (dtype == DTYPE_F64)
        number.real = scan_real(in);
    else if (dtype == DTYPE_F32)
        number.single = (float)scan_real(in);
    else if (dtype_in(dtype, HALVES))
        number.half = half_from_double(half_format(dtype), scan_real(in));
    else if (dtype_in(dtype, RUNNABLE))
        number.integer = scan_integer(in, dtype);
    else
        fail("%s elements cannot be spelled out; write {...}", dtype_name(dtype));
    memcpy(element, &number, dtype_size(dtype));
}

static void parse_elements(Scanner *in, Literal *literal) {
    size_t size = literal_size(literal), step = dtype_size(literal->dtype), filled = 0;
    uint8_t *bytes = arena_array(in->arena, size, 1);
    bool elided = false;
    scan_expect(in, "{");
    for (size_t i = 0; scan_item(in, i, "}"); i++) {
        if (scan_accept(in, "...")) {
            scan_expect(in, "}");
            elided = true;
            break;
        }
        if ((int64_t)i == literal->count)
            fail("there are more values than the tensor's %zu", i);
        parse_element(in, literal->dtype, bytes + filled);
        filled += step;
    }
    if (filled == 0 && literal->count > 0 && !elided)
        fail("the tensor needs at least one value");
    for (size_t i = filled; filled > 0 && i < size; i++)
        bytes[i] = bytes[i - filled];
    literal->bytes = (Bytes){bytes, size};
}

// A literal without data. No shape means a scalar.
static Literal *literal_declared(Arena *arena, Declaration declaration) {
    if (declaration.type.container != CONTAINER_TENSOR || !declaration.type.dtype)
        fail("values need a tensor type, such as fp32[2]");
    size_t rank = (size_t)MAX(declaration.rank, 0);
    int64_t *dims = NEW_ARRAY(arena, int64_t, rank);
    for (size_t i = 0; i < rank; i++) {
        dims[i] = declaration.dims[i].size;
        if (dims[i] < 0)
            fail("a tensor with values needs a size for dimension %zu", i);
    }
    return literal_without_data(arena, declaration.type.dtype, rank, dims);
}

static const Literal *parse_dense_tensor(Scanner *in) {
    Literal *literal = literal_declared(in->arena, parse_type_and_shape(in));
    parse_elements(in, literal);
    return literal;
}

static const Literal *parse_contents(Scanner *in, Declaration declaration) {
    Literal *literal = literal_declared(in->arena, declaration);
    if (!accept_container(in, "sparse")) {
        parse_elements(in, literal);
        return literal;
    }
    literal->sparse_values = parse_dense_tensor(in);
    scan_expect(in, ",");
    literal->sparse_indices = parse_dense_tensor(in);
    scan_expect(in, ")");
    if (literal->sparse_values->dtype != literal->dtype)
        fail("a sparse tensor and its values differ in type");
    return literal;
}

// One value of an attribute. An integer is also held as a float, in case its list has floats.
typedef struct {
    AttrKind kind;
    int64_t integer;
    float real;
    Bytes string;
    const Literal *tensor;
    Graph *graph;
    Type type;
} Member;
typedef VEC(Member) Members;

static Member parse_member(Parser *parser, const char *attribute_name) {
    Scanner *in = parser->in;
    NumberKind number = scan_peek_number(in);
    if (number == NUMBER_INTEGER) {
        int64_t integer = scan_integer(in, DTYPE_I64);
        return (Member){ATTR_INT, .integer = integer, .real = (float)integer};
    }
    if (number == NUMBER_REAL)
        return (Member){ATTR_FLOAT, .real = (float)scan_real(in)};
    if (scan_peek(in) == '"')
        return (Member){ATTR_STRING, .string = scan_string(in)};
    if (scan_accept(in, "graph"))
        return (Member){ATTR_GRAPH, .graph = parse_graph(parser, attribute_name)};
    if (scan_accept(in, "type"))
        return (Member){ATTR_TYPE, .type = parse_type(in)};
    const Literal *tensor = parse_contents(in, parse_type_and_shape(in));
    return (Member){tensor->sparse_values ? ATTR_SPARSE_TENSOR : ATTR_TENSOR, .tensor = tensor};
}

static AttrKind kind_of_members(Members members, bool is_list) {
    if (members.count == 0)
        fail("an empty list must state its kind, as in 'pads: ints = []'");
    AttrKind member = members.items[0].kind;
    for (size_t i = 0; i < members.count; i++)
        if (members.items[i].kind == ATTR_FLOAT)
            member = ATTR_FLOAT;
    for (AttrKind list = ATTR_FLOAT; is_list && list <= ATTR_TYPES; list++)
        if (list != member && attr_member_kind(list) == member)
            return list;
    return member;
}

#define GATHER(list, type, field)                                                                  \
    do {                                                                                           \
        type *items = NEW_ARRAY(arena, type, members.count);                                       \
        for (size_t i = 0; i < members.count; i++)                                                 \
            items[i] = members.items[i].field;                                                     \
        attribute->list = items;                                                                   \
    } while (0)

static void store_members(Arena *arena, Attribute *attribute, Members members) {
    AttrKind kind = attr_member_kind(attribute->kind);
    for (size_t i = 0; i < members.count; i++) {
        AttrKind given = members.items[i].kind;
        if (given != kind && !(given == ATTR_INT && kind == ATTR_FLOAT))
            fail("attribute '%s' is of kind %s, but holds a value of kind %s", attribute->name,
                 attr_kind_word(attribute->kind), attr_kind_word(given));
    }
    if (attribute->kind == ATTR_TYPES && members.count > 0)
        fail("the IR does not hold lists of types; write []");
    attribute->count = members.count;
    if (kind == ATTR_INT)
        GATHER(ints, int64_t, integer);
    else if (kind == ATTR_FLOAT)
        GATHER(floats, float, real);
    else if (kind == ATTR_STRING)
        GATHER(strings, Bytes, string);
    else if (kind == ATTR_GRAPH)
        GATHER(graphs, Graph *, graph);
    else if (kind == ATTR_TYPE)
        GATHER(type, Type, type);
    else
        GATHER(tensors, const Literal *, tensor);
}

static AttrKind parse_kind(Scanner *in) {
    for (AttrKind kind = ATTR_UNDEFINED; kind <= ATTR_TYPES; kind++)
        if (scan_accept(in, attr_kind_word(kind)))
            return kind;
    fail_expecting(in, "a kind of attribute, such as 'ints'");
}

static Attribute parse_attribute(Parser *parser) {
    Scanner *in = parser->in;
    Attribute attribute = {.name = scan_name(in)};
    bool states_kind = scan_accept(in, ":");
    if (states_kind)
        attribute.kind = parse_kind(in);
    scan_expect(in, "=");
    if (scan_accept(in, "$")) {
        attribute.reference = scan_name(in);
        if (!states_kind)
            fail("a reference must state its kind, as in 'alpha: float = $slope'");
        return attribute;
    }
    Members members = {0};
    bool is_list = scan_accept(in, "[");
    while (is_list ? scan_item(in, members.count, "]") : members.count == 0)
        PUSH(parser->scratch, members, parse_member(parser, attribute.name));
    if (!states_kind)
        attribute.kind = kind_of_members(members, is_list);
    else if (attribute.kind && is_list == (attribute.kind == attr_member_kind(attribute.kind)))
        fail("attribute '%s' is of kind %s, so it must %s a list", attribute.name,
             attr_kind_word(attribute.kind), is_list ? "not be" : "be");
    store_members(in->arena, &attribute, members);
    return attribute;
}

static void parse_operator(Scanner *in, const char **domain, const char **name,
                           const char **overload) {
    *domain = "";
    *name = scan_name(in);
    if (scan_accept(in, "::")) {
        *domain = *name;
        *name = scan_name(in);
    }
    *overload = scan_accept(in, ":") ? scan_name(in) : "";
}

static Mention parse_mention(Scanner *in, bool may_be_omitted) {
    scan_peek(in);
    Mention mention = {.at = in->at, .declaration = {.type = UNKNOWN_TYPE, .rank = -1}};
    if (may_be_omitted && scan_accept(in, "_"))
        return mention;
    mention.name = scan_name(in);
    if (scan_accept(in, ":"))
        mention.declaration = parse_type_and_shape(in);
    return mention;
}

static Mentions parse_mentions(Parser *parser, const char *end, bool may_be_omitted) {
    Mentions mentions = {0};
    while (scan_item(parser->in, mentions.count, end))
        PUSH(parser->scratch, mentions, parse_mention(parser->in, may_be_omitted));
    return mentions;
}

static Value *define(Parser *parser, Mention *mention) {
    Scope *scope = parser->scope;
    if (map_get(&scope->values, mention->name)) {
        parser->in->at = mention->at;
        fail("'%s' is defined twice", mention->name);
    }
    Value *value = value_new(scope->graph, mention->name);
    value->type = mention->declaration.type;
    map_put(parser->scratch, &scope->values, mention->name, value);
    return mention->declaration.value = value;
}

static void use_later(Parser *parser, Use *use, const char *name, const char *at) {
    PUSH(parser->scratch, parser->scope->unbound, (Unbound){use, name, at});
}

// What this graph does not define is left to the graph around it.
static void close_scope(Parser *parser) {
    const Scope *scope = parser->scope;
    parser->scope = scope->outer;
    for (size_t i = 0; i < scope->unbound.count; i++) {
        Unbound unbound = scope->unbound.items[i];
        Value *value = map_get(&scope->values, unbound.name);
        if (value) {
            use_set(unbound.use, value);
        } else if (scope->outer) {
            use_later(parser, unbound.use, unbound.name, unbound.at);
        } else {
            parser->in->at = unbound.at;
            fail("'%s' is not defined", unbound.name);
        }
    }
}

static void parse_initializer(Parser *parser, Mentions names) {
    if (names.count != 1 || !names.items[0].name)
        fail("an initializer has one name");
    Value *value = map_get(&parser->scope->values, names.items[0].name);
    if (!value || !value->is_input || value->initializer)
        value = define(parser, &names.items[0]);
    const Literal *literal = parse_contents(parser->in, names.items[0].declaration);
    graph_add_initializer(parser->scope->graph, value, literal);
}

static void parse_operands(Parser *parser, Node *node) {
    scan_expect(parser->in, "(");
    Mentions operands = parse_mentions(parser, ")", true);
    if (operands.count > 0)
        node_set_input(node, operands.count - 1, NULL);
    for (size_t i = 0; i < operands.count; i++) {
        const Mention *operand = &operands.items[i];
        if (operand->declaration.type.container != CONTAINER_UNKNOWN)
            fail("the type of '%s' belongs where it is defined", operand->name);
        if (operand->name)
            use_later(parser, &node->inputs[i], operand->name, operand->at);
    }
}

static void parse_node(Parser *parser, Mentions results) {
    Scanner *in = parser->in;
    Graph *graph = parser->scope->graph;
    Node *node = node_new(graph, graph->last, "", 0, results.count);
    for (size_t i = 0; i < results.count; i++) {
        Mention *result = &results.items[i];
        if (result->name)
            node_set_output(node, i, define(parser, result));
        if (result->declaration.rank >= 0)
            PUSH(in->arena, graph->value_info, result->declaration);
    }
    parse_operator(in, &node->domain, &node->op_type, &node->overload);
    bool has_attributes = scan_accept(in, "<");
    while (has_attributes && scan_item(in, node->attributes.count, ">")) {
        Attribute attribute = parse_attribute(parser);
        if (attr_find(node, attribute.name))
            fail("attribute '%s' is given twice", attribute.name);
        attr_set(node, attribute);
    }
    parse_operands(parser, node);
    if (scan_accept(in, "@"))
        node->name = scan_name(in);
}

static void parse_statement(Parser *parser) {
    if (scan_peek(parser->in) == '}')
        fail_expecting(parser->in, "'return'");
    Mentions results = parse_mentions(parser, "=", true);
    Scanner ahead = *parser->in;
    if (scan_accept(&ahead, "{") || scan_accept(&ahead, "sparse"))
        parse_initializer(parser, results);
    else
        parse_node(parser, results);
}

static void parse_outputs(Parser *parser, Graph *graph) {
    Mentions outputs = parse_mentions(parser, "}", false);
    Declaration *declarations = NEW_ARRAY(parser->scratch, Declaration, outputs.count);
    for (size_t i = 0; i < outputs.count; i++)
        declarations[i] = outputs.items[i].declaration;
    graph_set_outputs(graph, declarations, outputs.count);
    for (size_t i = 0; i < outputs.count; i++)
        use_later(parser, &graph->results->inputs[i], outputs.items[i].name, outputs.items[i].at);
}

// From the inputs to the closing brace.
static void parse_body(Parser *parser, Graph *graph) {
    Scope *scope = NEW(parser->scratch, Scope);
    *scope = (Scope){parser->scope, parser->scope ? parser->scope->depth + 1 : 1, graph};
    if (scope->depth > MAX_NESTING)
        fail("graphs are nested more than %d deep", MAX_NESTING);
    parser->scope = scope;
    scan_expect(parser->in, "(");
    Mentions inputs = parse_mentions(parser, ")", false);
    for (size_t i = 0; i < inputs.count; i++) {
        define(parser, &inputs.items[i]);
        graph_add_input(graph, inputs.items[i].declaration);
    }
    scan_expect(parser->in, "{");
    while (!scan_accept(parser->in, "return"))
        parse_statement(parser);
    parse_outputs(parser, graph);
    close_scope(parser);
}

static const char *parse_graph_name(Scanner *in, const char *default_name) {
    return scan_peek(in) == '(' ? default_name : scan_name(in);
}

static Graph *parse_graph(Parser *parser, const char *default_name) {
    Graph *graph = graph_new(parser->model, parse_graph_name(parser->in, default_name));
    parse_body(parser, graph);
    return graph;
}

static Opsets parse_opsets(Scanner *in) {
    Opsets opsets = {0};
    while (scan_accept(in, "opset")) {
        const char *domain = scan_peek_number(in) == NUMBER_INTEGER ? "" : scan_name(in);
        PUSH(in->arena, opsets, (Opset){domain, scan_integer(in, DTYPE_I64)});
    }
    return opsets;
}

static Function parse_function(Parser *parser) {
    Scanner *in = parser->in;
    Function function = {0};
    parse_operator(in, &function.domain, &function.name, &function.overload);
    bool has_defaults = scan_accept(in, "<");
    while (has_defaults && scan_item(in, function.defaults.count, ">"))
        PUSH(in->arena, function.defaults, parse_attribute(parser));
    function.opsets = parse_opsets(in);
    if (function.opsets.count == 0)
        for (size_t i = 0; i < parser->model->opsets.count; i++)
            PUSH(in->arena, function.opsets, parser->model->opsets.items[i]);
    function.body = graph_new(parser->model, function.name);
    parse_body(parser, function.body);
    return function;
}

Model *model_from_text(Arena *arena, const char *source) {
    Scanner in = {arena, source, source};
    Subject subject;
    subject_open_line(&subject, &in);
    Model *model = model_new(arena);
    Parser parser = {&in, model, scratch_arena()};
    bool states_version = scan_accept(&in, "ir");
    if (states_version)
        model->ir_version = scan_integer(&in, DTYPE_I64);
    model->opsets = parse_opsets(&in);
    scan_expect(&in, "graph");
    model->graph->name = parse_graph_name(&in, "main");
    parse_body(&parser, model->graph);
    while (scan_accept(&in, "function"))
        PUSH(arena, model->functions, parse_function(&parser));
    model_index_functions(model);
    if (scan_peek(&in))
        fail_expecting(&in, "'function' or the end");
    if (!states_version)
        model->ir_version = implied_ir_version(model);
    arena_free(parser.scratch);
    subject_close(&subject);
    return model;
}
