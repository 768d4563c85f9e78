// No file says which output of a pipeline feeds which input, so the exporters' names must tell.
#include "base/union_find.h"
#include "folder/folder.h"

// What is given under one name and taken under another. A '*' stands for the same text in both.
static const struct {
    const char *output, *input;
} HANDOVERS[] = {
    // A key/value cache, as optimum, onnxruntime's exporters and plain scripts name it.
    {"present*", "past_key_values*"},
    {"present*", "past_key_value*"},
    {"present*", "past*"},
    {"present_key_values*", "past_key_values*"},
    {"*_out", "*_in"},
    {"new_*", "*"},
    // From an encoder to a decoder or a denoiser.
    {"last_hidden_state", "encoder_hidden_states"},
    {"last_hidden_state", "encoder_outputs"},
    {"encoder_last_hidden_state", "encoder_hidden_states"},
    {"encoder_last_hidden_state", "encoder_outputs"},
    {"hidden_states", "encoder_hidden_states"},
    {"image_features", "inputs_embeds"},
    {"audio_features", "inputs_embeds"},
    // The latents of diffusers, which its schedulers hand on in the type that they got.
    {"out_sample", "sample"},
    {"out_sample", "latent_sample"},
    {"latent_sample", "sample"},
    {"latent_parameters", "sample"},
};

static const ampc_port *port_at(const Contents *contents, PortId id) {
    const ampc_model *model = contents->models.items[id.model]->model;
    return id.is_input ? &model->inputs.items[id.index] : &model->outputs[id.index];
}

// Names such as "sample" serve for both images and latents, whose channels tell them apart.
static bool shapes_may_agree(const ampc_port *a, const ampc_port *b) {
    if (a->rank < 0 || b->rank < 0)
        return true;
    for (int axis = 0; a->rank == b->rank && axis < a->rank; axis++)
        if (a->dims[axis] >= 0 && b->dims[axis] >= 0 && a->dims[axis] != b->dims[axis])
            return false;
    return a->rank == b->rank;
}

typedef VEC(uint32_t) Numbers;

typedef struct {
    Arena *arena;
    const Contents *contents;
    VEC(PortId) ports; // the floats among them
    Map inputs;        // their Numbers in `ports`, by name
    UnionFind groups;  // of the ports that must have one type
    Connections connections;
} Wiring;

static void add_port(Wiring *wiring, PortId id) {
    Arena *arena = wiring->arena;
    const ampc_port *port = port_at(wiring->contents, id);
    if (!dtype_in((DType)port->dtype, MIXED_FLOATS))
        return;
    if (id.is_input) {
        if (!map_get(&wiring->inputs, port->name))
            map_put(arena, &wiring->inputs, port->name, NEW(arena, Numbers));
        Numbers *named = map_get(&wiring->inputs, port->name);
        PUSH(arena, *named, (uint32_t)wiring->ports.count);
    }
    PUSH(arena, wiring->ports, id);
}

// A cache is longer when it is given than when it was taken, and a tensor may be joined to others
// on its way. So shapes count only where the input's name alone says little.
static void connect(Wiring *wiring, uint32_t output, const char *name, bool compares_shapes) {
    const Numbers *inputs = name ? map_get(&wiring->inputs, name) : NULL;
    for (size_t i = 0; inputs && i < inputs->count; i++) {
        Connection connection = {wiring->ports.items[output],
                                 wiring->ports.items[inputs->items[i]]};
        const ampc_port *from = port_at(wiring->contents, connection.from);
        const ampc_port *to = port_at(wiring->contents, connection.to);
        if (from->dtype != to->dtype || (compares_shapes && !shapes_may_agree(from, to)))
            continue;
        union_find_join(wiring->groups, output, inputs->items[i]);
        PUSH(wiring->arena, wiring->connections, connection);
    }
}

static Wiring find_wiring(const Contents *contents) {
    Arena *arena = contents->arena;
    Wiring wiring = {arena, contents};
    for (size_t m = 0; m < contents->models.count; m++) {
        const ampc_model *model = contents->models.items[m]->model;
        for (size_t i = 0; i < model->inputs.count; i++)
            add_port(&wiring, (PortId){m, i, true});
        for (size_t i = 0; i < model->ir->graph->results->input_count; i++)
            add_port(&wiring, (PortId){m, i, false});
    }
    wiring.groups = union_find_new(arena, wiring.ports.count);
    for (uint32_t i = 0; i < wiring.ports.count; i++) {
        if (wiring.ports.items[i].is_input)
            continue;
        const char *name = port_at(contents, wiring.ports.items[i])->name;
        connect(&wiring, i, name, true);
        for (size_t h = 0; h < COUNT_OF(HANDOVERS); h++)
            connect(&wiring, i,
                    name_rewritten(arena, name, HANDOVERS[h].output, HANDOVERS[h].input),
                    same(HANDOVERS[h].input, "sample"));
        budget_check();
    }
    return wiring;
}

static Patterns *globs_for(const Contents *contents, PortId id) {
    Policy *policy = &contents->models.items[id.model]->options.policy;
    return id.is_input ? &policy->half_inputs : &policy->half_outputs;
}

static bool is_asked_half(const Contents *contents, const Policy *policy, PortId id) {
    const char *name = port_at(contents, id)->name;
    const Patterns *globs = globs_for(contents, id);
    for (size_t i = 0; i < globs->count; i++)
        if (glob_matches(globs->items[i], name))
            return true;
    for (size_t i = 0; i < policy->kept_in_fp32.count; i++)
        if (same(policy->kept_in_fp32.items[i], name))
            return false;
    return policy->half_interface || (policy->half_results && !id.is_input);
}

static const char *glob_for(Arena *arena, const char *name) {
    Text glob = text_new(arena);
    for (const char *c = name; *c; c++)
        text_add(&glob, strchr("*?[\\", *c) ? "\\%c" : "%c", *c);
    return glob.chars;
}

static const char *port_text(const Contents *contents, PortId id) {
    return arena_format(contents->arena, "the %s '%s' of %s", id.is_input ? "input" : "output",
                        port_at(contents, id)->name, contents->models.items[id.model]->name);
}

Connections fit_interfaces(const Contents *contents, const ampc_options *options) {
    Arena *arena = contents->arena;
    Wiring wiring = find_wiring(contents);
    bool *is_asked = NEW_ARRAY(arena, bool, wiring.ports.count);
    const PortId **leaders = NEW_ARRAY(arena, const PortId *, wiring.ports.count); // by group
    for (uint32_t i = (uint32_t)wiring.ports.count; i-- > 0;) {
        is_asked[i] = is_asked_half(contents, &options->policy, wiring.ports.items[i]);
        if (is_asked[i])
            leaders[union_find_root(wiring.groups, i)] = &wiring.ports.items[i];
    }
    size_t added = 0;
    const char *example = NULL;
    for (uint32_t i = 0; i < wiring.ports.count; i++) {
        PortId id = wiring.ports.items[i];
        const PortId *leader = leaders[union_find_root(wiring.groups, i)];
        if (!leader || is_asked[i] || (DType)port_at(contents, id)->dtype == options->policy.half)
            continue;
        Patterns *globs = globs_for(contents, id);
        PUSH(arena, *globs, glob_for(arena, port_at(contents, id)->name));
        if (added++ == 0)
            example = arena_format(arena, "%s is half too, to fit %s", port_text(contents, id),
                                   port_text(contents, *leader));
    }
    if (added)
        send_note(options, "%s%s", example,
                  added > 1 ? arena_format(arena, "; %zu more changed likewise", added - 1) : "");
    return wiring.connections;
}

// By name, since converting may take weights off the list of inputs.
PortTypes port_types_of(Arena *arena, const Member *member, const ampc_model *mixed) {
    const ampc_model *model = member->model;
    size_t output_count = model->ir->graph->results->input_count;
    ampc_dtype *inputs = NEW_ARRAY(arena, ampc_dtype, model->inputs.count);
    ampc_dtype *outputs = NEW_ARRAY(arena, ampc_dtype, output_count);
    Map by_name = graph_inputs_by_name(arena, mixed->ir->graph);
    for (size_t i = 0; i < model->inputs.count; i++) {
        const Declaration *input = map_get(&by_name, model->inputs.items[i].name);
        inputs[i] = input ? (ampc_dtype)input->value->type.dtype : model->inputs.items[i].dtype;
    }
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = mixed->outputs[i].dtype;
    return (PortTypes){inputs, outputs};
}

void require_fit(const Contents *contents, Connections connections, const PortTypes *results) {
    for (size_t i = 0; i < connections.count; i++) {
        PortId from = connections.items[i].from, to = connections.items[i].to;
        ampc_dtype given = results[from.model].outputs[from.index];
        ampc_dtype taken = results[to.model].inputs[to.index];
        if (given != taken)
            fail("the models would no longer fit: %s would be %s, but %s, which it feeds, %s",
                 port_text(contents, from), dtype_name((DType)given), port_text(contents, to),
                 dtype_name((DType)taken));
    }
}
