#include "compile/plan_file.h"

#include <inttypes.h>
#include <math.h>
#include <strings.h>

#include "compile/options.h"
#include "ir/schema.h"
#include "passes/precision/rescale.h"

static const char *text_or(const json_t *object, const char *key, const char *fallback) {
    const json_t *member = json_object_get(object, key);
    if (!member && fallback)
        return fallback;
    if (!json_is_string(member))
        fail("\"%s\" is missing or is not text", key);
    return json_string_value(member);
}

// JSON has one kind of number, and some tools write 1 as 1.0.
static int64_t count_at(const json_t *object, const char *key) {
    const json_t *member = json_object_get(object, key);
    double number = json_number_value(member);
    if (!json_is_number(member))
        fail("\"%s\" is missing or is not a number", key);
    if (number != floor(number) || number < 0 || number > INT32_MAX)
        fail("\"%s\" is %.15g, which is not a whole number from 0 to %d", key, number, INT32_MAX);
    return (int64_t)number;
}

static json_t *parse(Arena *arena, const char *path) {
    static const char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";
    Bytes bytes = input_file_open(arena, path)->bytes;
    size_t skipped = bytes.size >= 3 && memcmp(bytes.data, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    if (bytes.size >= 2 && memcmp(bytes.data, "\xff\xfe", 2) == 0) // as PowerShell's > writes
        fail("the file is in UTF-16; save it as UTF-8");
    json_error_t error;
    json_t *json = json_loadb((const char *)bytes.data + skipped, bytes.size - skipped,
                              JSON_REJECT_DUPLICATES, &error);
    if (!json)
        fail("this is not a plan: line %d: %s", error.line, error.text);
    json_own(arena, json);
    if (!same(text_or(json, "format", ""), "ampc-plan"))
        fail("this is not a plan: its \"format\" is not \"ampc-plan\"");
    int64_t version = count_at(json, "version");
    if (version < FIRST_PLAN_VERSION || version > PLAN_VERSION)
        fail_as(STATUS_UNSUPPORTED,
                "the plan has version %" PRId64 ", and this ampc reads versions %d to %d", version,
                FIRST_PLAN_VERSION, PLAN_VERSION);
    return json;
}

// A bad type in the file is the file's fault, not a fault of usage.
static void read_types(Arena *arena, const json_t *json, Policy *policy) {
    Trap trap;
    if (setjmp(*trap_arm(&trap)))
        fail("%s", trap.failure.message);
    policy_set_dtype(policy, text_or(json, "dtype", NULL));
    policy_set_types(arena, policy, text_or(json, "policy", NULL));
    Target target = (Target)parse_choice(text_or(json, "target", "portable"), TARGET_NAMES);
    if (policy->target && policy->target != target)
        fail("the plan is for the target %s", TARGET_NAMES[target]);
    policy->target = target;
    trap_disarm(&trap);
}

static DTypeSet read_widened(const json_t *list) {
    DTypeSet widened = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name = json_string_value(json_array_get(list, i));
        widened |= !name                ? 0
                   : same(name, "fp16") ? ONLY(DTYPE_F16)
                   : same(name, "bf16") ? ONLY(DTYPE_BF16)
                                        : 0;
    }
    if (list &&
        (!json_is_array(list) || (size_t)__builtin_popcount(widened) != json_array_size(list)))
        fail("\"widened\" is not a list of half types");
    return widened;
}

PlanFile plan_file_read(Arena *arena, const char *path, const Model *model, Policy *policy) {
    Subject subject;
    subject_open_text(&subject, path);
    PlanFile file = {path, parse(arena, path)};
    read_types(arena, file.json, policy);
    file.opset = count_at(file.json, "opset");
    policy->widened = read_widened(json_object_get(file.json, "widened"));
    if (file.opset > schema_newest_opset("") && file.opset != opset_version(&model->opsets, ""))
        fail("the plan has opset %" PRId64 ", to which ampc cannot raise the model", file.opset);
    subject_close(&subject);
    return file;
}

// A key doubles as the words for its slot in a message.
static const char *key_for(Arena *arena, SlotKind kind, const char *scope, const char *name,
                           const char *op_type, const char *variable) {
    Text key = text_new(arena);
    if (kind == SLOT_NODE)
        text_add(&key, "%s of the %s that makes '%s'", variable, op_type, name);
    else
        text_add(&key, "'%s' among the %s", name, slot_list(kind));
    if (*scope)
        text_add(&key, " in %s", scope);
    return key.chars;
}

static const char *slot_key(Arena *arena, const Plan *plan, const Slot *slot) {
    const Node *node = slot->node;
    return key_for(arena, slot->kind, utf8_text(arena, slot_scope(arena, plan, slot)),
                   utf8_text(arena, node ? plan->nodes[node->id].output : slot->name),
                   node ? utf8_text(arena, node->op_type) : "", slot->name);
}

static const char *entry_key(Arena *arena, const json_t *entry, SlotKind kind) {
    return key_for(arena, kind, text_or(entry, "graph", ""),
                   text_or(entry, kind == SLOT_NODE ? "output" : "name", NULL),
                   text_or(entry, "op", ""), text_or(entry, "variable", ""));
}

static Map slots_by_key(Arena *arena, const Plan *plan) {
    Map slots = {0};
    for (size_t i = 0; i < plan->slots.count; i++)
        if (plan->slots.items[i]->cause != CAUSE_RESCALE)
            map_put(arena, &slots, slot_key(arena, plan, plan->slots.items[i]),
                    plan->slots.items[i]);
    return slots;
}

static void read_rescale(PlannedNode *planned, const json_t *exponents) {
    if (!can_rescale(planned->node))
        fail("it has a \"rescale\", which only a product of two fp32 factors can have");
    for (size_t i = 0; i < COUNT_OF(planned->exponents); i++) {
        const json_t *item = json_array_get(exponents, i);
        double exponent = json_number_value(item);
        if (json_array_size(exponents) != COUNT_OF(planned->exponents) || !json_is_number(item) ||
            exponent != floor(exponent) || fabs(exponent) > LARGEST_RESCALE)
            fail("\"rescale\" is not a list of two whole numbers from -%d to %d", LARGEST_RESCALE,
                 LARGEST_RESCALE);
        planned->exponents[i] = (int)exponent;
    }
}

void plan_file_mark_rescales(const PlanFile *file, Plan *plan) {
    Subject subject, entry_subject;
    subject_open_text(&subject, file->path);
    Arena *scratch = scratch_arena();
    Map slots = slots_by_key(scratch, plan);
    const json_t *nodes = json_object_get(file->json, slot_list(SLOT_NODE));
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *entry = json_array_get(nodes, i);
        const json_t *exponents = json_object_get(entry, "rescale");
        const char *key = exponents ? entry_key(scratch, entry, SLOT_NODE) : NULL;
        const Slot *slot = key ? map_get(&slots, key) : NULL;
        if (!slot) // replaying tells of an entry that the model lacks
            continue;
        subject_open_text(&entry_subject, key);
        read_rescale(&plan->nodes[slot->node->id], exponents);
        subject_close(&entry_subject);
    }
    arena_free(scratch);
    subject_close(&subject);
}

static bool explains(Cause cause, const Slot *slot, bool is_half) {
    if (cause == CAUSE_USERS || cause == CAUSE_SIZE)
        return slot->kind == SLOT_WEIGHT && (is_half || cause == CAUSE_USERS);
    if (cause == CAUSE_ALLOW_LIST || cause == CAUSE_SAVES_CAST || cause == CAUSE_ASKED ||
        cause == CAUSE_TARGET)
        return is_half;
    return cause == CAUSE_RULE ||
           (!is_half && cause > CAUSE_UNKNOWN_OPERATOR && cause != CAUSE_RESCALE) ||
           (!is_half && cause == CAUSE_SEQUENCE);
}

static void replay_entry(Plan *plan, Slot *slot, const json_t *entry) {
    const char *precision = text_or(entry, "precision", NULL),
               *half = dtype_name(plan->policy.half);
    bool is_half = strcasecmp(precision, half) == 0;
    if (!is_half && strcasecmp(precision, "fp32") != 0)
        fail("the precision is '%s', not fp32 or %s", precision, half);
    if (is_half && !slot_can_be_half(slot))
        fail("it cannot be %s: %s", half, cause_text(slot->cause));
    if (!slot_can_be_half(slot))
        return;
    Cause cause = CAUSE_COUNT - 1;
    while (cause && !same(cause_name(cause), text_or(entry, "reason", "")))
        cause--;
    // A precision that its reason does not explain was edited by hand.
    bool is_edited = !explains(cause, slot, is_half);
    const char *detail = is_edited ? "an edit of the plan" : text_or(entry, "detail", "");
    slot->is_half = is_half;
    slot->is_forced = true;
    slot->cause = is_edited ? CAUSE_RULE : cause;
    slot->detail = *detail ? arena_format(plan->arena, "%s", detail) : NULL;
}

typedef struct {
    Arena *arena;
    Plan *plan;
    Map slots, nodes;  // by slot_key() and by node_key()
    bool *is_replayed; // by slot id
    bool knew_less;    // the plan's writer did not know an operator that is known now
} Replay;

static const char *node_key(Arena *arena, const char *output, const char *op_type) {
    return utf8_text(arena, key_for(arena, SLOT_NODE, "", output, op_type, ""));
}

// Whether the entry is about a node of this model whose operator its writer did not know.
static bool was_unknown(const Replay *replay, const json_t *entry) {
    return same(text_or(entry, "reason", ""), cause_name(CAUSE_UNKNOWN_OPERATOR)) &&
           map_get(&replay->nodes,
                   node_key(replay->arena, text_or(entry, "output", ""), text_or(entry, "op", "")));
}

static void replay_list(Replay *replay, const json_t *list, SlotKind kind) {
    if (!json_is_array(list))
        fail("\"%s\" is missing or is not a list", slot_list(kind));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        bool is_node = kind == SLOT_NODE;
        if (is_node && json_is_object(entry) && !json_object_get(entry, "variable"))
            continue; // `explain --json` lists the nodes with nothing to decide too
        const char *key = entry_key(replay->arena, entry, kind);
        Slot *slot = map_get(&replay->slots, key);
        if (!slot && was_unknown(replay, entry)) {
            replay->knew_less = true;
            continue;
        }
        if (!slot)
            fail("the plan is for another model: this one has no fp32 %s", key);
        if (replay->is_replayed[slot->id])
            fail("the plan has %s twice", key);
        replay->is_replayed[slot->id] = true;
        Subject subject;
        subject_open_text(&subject, key);
        replay_entry(replay->plan, slot, entry);
        subject_close(&subject);
    }
}

// Behind an unknown operator the writer saw no types, and left all as it was.
static void leave_undecided(const Replay *replay, Slot *slot) {
    if (!replay->knew_less)
        fail("the plan is for another model: it has no decision for %s",
             slot_key(replay->arena, replay->plan, slot));
    if (!slot_can_be_half(slot))
        return;
    slot->is_forced = true;
    slot->cause = CAUSE_RULE;
    slot->detail = "a plan that has no decision for it";
}

void plan_file_replay(const PlanFile *file, Plan *plan) {
    Subject subject;
    subject_open_text(&subject, file->path);
    Arena *scratch = scratch_arena();
    Replay replay = {scratch, plan, slots_by_key(scratch, plan),
                     .is_replayed = NEW_ARRAY(scratch, bool, plan->slots.count)};
    for (size_t i = 0; i < plan->order.count; i++) {
        PlannedNode *planned = plan->order.items[i];
        map_put(scratch, &replay.nodes, node_key(scratch, planned->output, planned->node->op_type),
                planned);
    }
    for (SlotKind kind = SLOT_NODE; kind <= SLOT_OUTPUT; kind++)
        replay_list(&replay, json_object_get(file->json, slot_list(kind)), kind);
    for (size_t i = 0; i < plan->slots.count; i++)
        if (!replay.is_replayed[i] && plan->slots.items[i]->kind != SLOT_WEIGHT &&
            plan->slots.items[i]->cause != CAUSE_RESCALE)
            leave_undecided(&replay, plan->slots.items[i]);
    arena_free(scratch);
    subject_close(&subject);
}
