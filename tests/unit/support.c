#include "support.h"

#include "ir/verify.h"
#include "ops/random/generator.h"

Failure last_failure;

void run_trapped(void (*body)(Arena *)) {
    Trap trap;
    if (setjmp(*trap_arm(&trap))) {
        cr_assert_fail("unexpected failure: %s", trap.failure.message);
        return;
    }
    body(scratch_arena());
    trap_disarm(&trap);
}

void check_last_failure(const char *words, const char *file, int line) {
    cr_assert(last_failure.status != STATUS_OK, "%s:%d: it should have failed with \"%s\"", file,
              line, words);
    cr_assert(strstr(last_failure.message, words), "%s:%d: it failed with \"%s\", not with \"%s\"",
              file, line, last_failure.message, words);
}

Model *parse(Arena *arena, const char *source) {
    Model *model = model_from_text(arena, source);
    model_verify(model, "parsing");
    return model;
}

Value *value_named(const Model *model, const char *name) {
    FOR_GRAPHS(graph, model->graph) {
        for (size_t i = 0; i < graph->inputs.count; i++)
            if (same(graph->inputs.items[i].value->name, name))
                return graph->inputs.items[i].value;
        for (size_t i = 0; i < graph->initializers.count; i++)
            if (same(graph->initializers.items[i]->name, name))
                return graph->initializers.items[i];
        FOR_NODES(node, graph)
            for (size_t i = 0; i < node->output_count; i++)
                if (node->outputs[i] && same(node->outputs[i]->name, name))
                    return node->outputs[i];
    }
    fail("no value is named '%s'", name);
}

Node *producer_of(const Model *model, const char *name) {
    Node *producer = value_named(model, name)->producer;
    if (!producer)
        fail("no node produces '%s'", name);
    return producer;
}

void check_model(const Model *model, const char *expected, const char *file, int line) {
    Arena *scratch = scratch_arena();
    const char *got = model_to_text(scratch, model);
    const char *want = model_to_text(scratch, model_from_text(scratch, expected));
    cr_assert(same(got, want), "%s:%d: the model is\n%sand should be\n%s", file, line, got, want);
    arena_free(scratch);
}

void check_prints(const Model *model, const char *fragment, const char *file, int line) {
    Arena *scratch = scratch_arena();
    const char *got = model_to_text(scratch, model);
    cr_assert(strstr(got, fragment), "%s:%d: \"%s\" is not in\n%s", file, line, fragment, got);
    arena_free(scratch);
}

const char *noise_text(Arena *arena, int count) {
    Text text = text_new(arena);
    for (int i = 0; i < count; i++) {
        double number;
        stream_draw((Stream){1}, i, 1, &number);
        text_add(&text, "%s%.3f", i ? ", " : "{", 2 * number - 1);
    }
    text_add(&text, "}");
    return text.chars;
}
