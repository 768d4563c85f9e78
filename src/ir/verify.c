#include "ir/verify.h"

#include <stdlib.h>

#include "base/budget.h"
#include "base/limits.h"
#include "ir/attribute.h"
#include "ir/schema.h"

static void check_parameters(const Node *node, const char *parameters, size_t count,
                             Value *(*get)(const Node *, size_t), const char *noun) {
    for (size_t i = 0; i < MAX(count, strcspn(parameters, "*~")); i++) {
        if (schema_variable(parameters, i) < 0)
            fail("it has %zu %ss, but the operator takes at most %zu", count, noun, i);
        if (!get(node, i) && !schema_is_optional(parameters, i))
            fail("%s %zu is missing", noun, i);
    }
}

typedef struct {
    char name[64];
    bool is_required;
    AttrKind kind; // 0 for any
} FormalAttribute;

// Reads one from a schema's list and moves past it. False at the end.
static bool next_attribute(const char **list, FormalAttribute *formal) {
    if (!*list || !**list)
        return false;
    size_t length = strcspn(*list, "!: ");
    *formal = (FormalAttribute){.is_required = (*list)[length] == '!'};
    memcpy(formal->name, *list, MIN(length, sizeof formal->name - 1));
    *list += length + formal->is_required;
    if (**list == ':')
        formal->kind = (AttrKind)strtol(*list + 1, NULL, 10);
    *list = strchr(*list, ' ') + 1;
    return true;
}

void node_check_form(const Node *node) {
    const Schema *schema = node->schema;
    check_parameters(node, schema->inputs, node->input_count, node_input, "input");
    check_parameters(node, schema->outputs, node->output_count, node_output, "output");
    FormalAttribute formal;
    for (const char *list = schema->attributes; next_attribute(&list, &formal);)
        if (formal.is_required && !attr_find(node, formal.name))
            fail("attribute '%s' is missing", formal.name);
}

bool schema_has_attribute(const Schema *schema, const char *name) {
    FormalAttribute formal;
    for (const char *list = schema->attributes; next_attribute(&list, &formal);)
        if (same(formal.name, name))
            return true;
    return false;
}

static void check_attribute(const Node *node, const char *name) {
    const Schema *schema = node->schema;
    FormalAttribute formal;
    for (const char *list = schema->attributes; next_attribute(&list, &formal);)
        if (same(formal.name, name)) {
            if (formal.kind)
                attr_of_kind(node, name, formal.kind);
            return;
        }
    Text known = text_new(scratch_arena());
    for (const char *list = schema->attributes; next_attribute(&list, &formal);)
        text_add(&known, "%s%s", known.length ? ", " : "", formal.name);
    if (schema->since == UNVERSIONED)
        fail("ampc knows no attribute '%s' of the operator", name);
    fail("the operator, as opset %d defined it, has no attribute '%s'; it has %s", schema->since,
         name, known.length ? known.chars : "none");
}

void node_check_attributes(const Node *node) {
    for (size_t i = 0; node->schema->attributes && i < node->attributes.count; i++) {
        const char *name = node->attributes.items[i].name;
        if (strncmp(name, "__", 2) != 0) // ONNX leaves such names to tools, for their own notes
            check_attribute(node, name);
    }
}

static void check_type(const Node *node, const char *parameters, size_t i, const Value *value,
                       const Value **bound) {
    const Schema *schema = node->schema;
    if (!value || !value->type.dtype || value->type.container >= CONTAINER_OTHER)
        return;
    int variable = schema_variable(parameters, i);
    bool is_any_float = node->mixes_floats && dtype_in(value->type.dtype, FLOATS);
    if (!variable_allows(&schema->variables[variable],
                         is_any_float ? (Type){value->type.container, DTYPE_F32} : value->type))
        fail("'%s' is %s, which version %d of the operator does not take there", value->name,
             type_name(scratch_arena(), value->type), MAX(schema->since, 1));
    if (is_any_float || schema_is_mixed(parameters, i))
        return;
    const Value *other = bound[variable];
    if (other && other->type.dtype != value->type.dtype)
        fail("'%s' is %s and '%s' is %s, but they must have one type", other->name,
             dtype_name(other->type.dtype), value->name, dtype_name(value->type.dtype));
    bound[variable] = value;
}

void node_check_types(const Node *node) {
    const Value *bound[MAX_TYPE_VARIABLES] = {0};
    for (size_t i = 0; i < node->input_count; i++)
        check_type(node, node->schema->inputs, i, node_input(node, i), bound);
    for (size_t i = 0; i < node->output_count; i++)
        check_type(node, node->schema->outputs, i, node_output(node, i), bound);
}

void check_graph_depth(int depth) {
    if (depth > MAX_GRAPH_NESTING)
        fail_as(STATUS_UNSUPPORTED, "its graphs are nested too deeply (over %d)",
                MAX_GRAPH_NESTING);
}

void check_subgraph_count(const Node *node) {
    size_t count = 0;
    for (size_t i = 0; i < node->attributes.count; i++)
        if (attribute_holds_graphs(&node->attributes.items[i]))
            count += node->attributes.items[i].count;
    if (count > MAX_SUBGRAPHS)
        fail_as(STATUS_UNSUPPORTED, "it has more than %d subgraphs", MAX_SUBGRAPHS);
}

#define EXPECT(condition, ...)                                                                     \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_as(STATUS_INTERNAL, __VA_ARGS__);                                                 \
    } while (0)

static void verify_definition(const Value *value, const Graph *graph, bool *defined) {
    EXPECT(!defined[value->id], "'%s' is defined twice", value->name);
    EXPECT(value->graph == graph, "'%s' is defined outside its graph", value->name);
    EXPECT(!value->initializer || value->initializer->dtype == value->type.dtype,
           "'%s' and its data differ in type", value->name);
    FOR_USES(use, value)
        EXPECT(use->value == value && use_index(use) < use->node->input_count,
               "'%s' lists a use that is not its own", value->name);
    defined[value->id] = true;
}

static void verify_inputs(const Node *node, const bool *defined) {
    for (size_t i = 0; i < node->input_count; i++) {
        const Use *use = &node->inputs[i];
        if (!use->value)
            continue;
        const char *name = use->value->name;
        EXPECT(use->node == node && *use->link == use, "a use of '%s' is not in its list", name);
        EXPECT(defined[use->value->id], "'%s' is used before it is defined", name);
        EXPECT(node_ancestor_in(node, use->value->graph), "'%s' is out of scope", name);
    }
}

static void verify_graph(const Graph *graph, bool *defined);

static void verify_node(const Node *node, bool *defined) {
    Subject subject;
    subject_open_node(&subject, node);
    verify_inputs(node, defined);
    for (Graph *subgraph = NULL; (subgraph = node_subgraph_after(node, subgraph));) {
        EXPECT(subgraph->owner == node, "a subgraph has another owner");
        verify_graph(subgraph, defined);
    }
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i]) {
            EXPECT(node->outputs[i]->producer == node, "output %zu has another producer", i);
            verify_definition(node->outputs[i], node->graph, defined);
        }
    if (node->schema) {
        node_check_form(node);
        node_check_types(node);
    }
    subject_close(&subject);
}

static void verify_graph(const Graph *graph, bool *defined) {
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (!graph->inputs.items[i].value->initializer)
            verify_definition(graph->inputs.items[i].value, graph, defined);
    for (size_t i = 0; i < graph->initializers.count; i++)
        verify_definition(graph->initializers.items[i], graph, defined);
    FOR_NODES(node, graph) {
        EXPECT(node->graph == graph && (node->next ? node->next->previous : graph->last) == node,
               "the list of nodes is broken at '%s'", node_label(node));
        verify_node(node, defined);
    }
    verify_inputs(graph->results, defined);
    for (size_t i = 0; i < graph->results->input_count; i++)
        EXPECT(graph->outputs[i].value == node_input(graph->results, i),
               "output %zu is declared for another value", i);
}

void model_verify(const Model *model, const char *after_pass) {
    budget_check(); // between any two passes
    Arena *scratch = scratch_arena();
    Subject subject;
    subject_open_text(&subject, arena_format(scratch, "internal error after %s", after_pass));
    bool *defined = NEW_ARRAY(scratch, bool, model->value_count);
    verify_graph(model->graph, defined);
    for (size_t i = 0; i < model->functions.count; i++)
        verify_graph(model->functions.items[i].body, defined);
    subject_close(&subject);
    arena_free(scratch);
}
