#include "passes/precision/policy.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

const char *const TARGET_NAMES[] = {
    [TARGET_PORTABLE] = "portable", [TARGET_ONNXRUNTIME] = "onnxruntime", NULL};

static const char *trimmed(Arena *arena, const char *text, size_t length) {
    for (; length && isspace((unsigned char)*text); length--)
        text++;
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    return arena_string(arena, text, length);
}

// Turns each \xNN into that byte, which lets a list hold a comma, or what cannot be typed. Other
// backslashes are the glob's.
static const char *unescaped(Arena *arena, const char *item) {
    Text text = text_new(arena);
    while (*item) {
        bool is_byte = strncmp(item, "\\x", 2) == 0 && isxdigit((unsigned char)item[2]) &&
                       isxdigit((unsigned char)item[3]) && strncmp(item + 2, "00", 2) != 0;
        int length = is_byte ? 4 : 1 + (item[0] == '\\' && item[1]);
        if (is_byte)
            text_add(&text, "%c", (int)strtol((char[]){item[2], item[3], 0}, NULL, 16));
        else
            text_add(&text, "%.*s", length, item);
        item += length;
    }
    return text.chars;
}

void patterns_add(Arena *arena, Patterns *patterns, const char *text) {
    for (const char *rest = text;; rest++) {
        size_t length = strcspn(rest, ",");
        const char *item = trimmed(arena, rest, length);
        if (!*item)
            fail_as(STATUS_USAGE, "the list '%s' has an empty item", text);
        PUSH(arena, *patterns, unescaped(arena, item));
        rest += length;
        if (!*rest)
            return;
    }
}

static bool is_one_of(const char *word, const char *const *spellings) {
    for (; *spellings; spellings++)
        if (strcasecmp(word, *spellings) == 0)
            return true;
    return false;
}
#define IS_ONE_OF(word, ...) is_one_of(word, (const char *const[]){__VA_ARGS__, NULL})

// Returns whether the word names a half type, which the policy then adopts.
static bool read_type(Policy *policy, const char *word) {
    if (IS_ONE_OF(word, "f32", "fp32", "float32", "float", "full"))
        return false;
    if (IS_ONE_OF(word, "half"))
        return true;
    bool is_bf16 = IS_ONE_OF(word, "bf16", "bfloat16");
    if (!is_bf16 && !IS_ONE_OF(word, "f16", "fp16", "float16"))
        fail_as(STATUS_USAGE, "'%s' is not a type: use f32, f16 or bf16", word);
    DType half = is_bf16 ? DTYPE_BF16 : DTYPE_F16;
    if (policy->half_is_stated && policy->half != half)
        fail_as(STATUS_USAGE, "fp16 and bf16 are both asked for: choose one");
    policy->half = half;
    policy->half_is_stated = true;
    return true;
}

void policy_set_dtype(Policy *policy, const char *text) {
    if (read_type(policy, text))
        return;
    policy->widens = true;
    policy->half_parameters = policy->half_compute = false;
}

bool policy_wants_half(const Policy *policy) {
    return policy->half_parameters || policy->half_compute || policy->half_results ||
           policy->half_inputs.count || policy->half_outputs.count || policy->half_interface;
}

// Unless a half type is named, a half model runs and trains in its own.
DTypeSet policy_halves_to_widen(const Policy *policy) {
    if (policy->widens)
        return HALVES;
    bool is_asked =
        policy_wants_half(policy) && (policy->half_is_stated || !policy->is_for_running);
    return is_asked ? HALVES & ~ONLY(policy->half) : 0;
}

void policy_check(const Policy *policy) {
    bool asks_half = policy->half_is_stated || policy_wants_half(policy);
    for (size_t i = 0; i < policy->rules.count; i++)
        asks_half |= policy->rules.items[i].precision != CLASS_DENY;
    if (policy->widens && asks_half)
        fail_as(STATUS_USAGE, "--dtype fp32 makes the whole model fp32, so nothing can be asked "
                              "for in half beside it");
}

static bool *setting_for(Policy *policy, const char *key) {
    if (IS_ONE_OF(key, "p", "param", "params", "parameters"))
        return &policy->half_parameters;
    if (IS_ONE_OF(key, "c", "compute"))
        return &policy->half_compute;
    if (IS_ONE_OF(key, "o", "output", "outputs"))
        return &policy->half_results;
    fail_as(STATUS_USAGE, "'%s' is not a policy's key: use p, c and o, as in p=f16,c=f16,o=f32",
            key);
}

void policy_set_types(Arena *arena, Policy *policy, const char *text) {
    Patterns items = {0};
    patterns_add(arena, &items, text);
    for (size_t i = 0; i < items.count; i++) {
        const char *item = items.items[i], *equals = strchr(item, '=');
        if (equals) {
            bool *setting = setting_for(policy, trimmed(arena, item, (size_t)(equals - item)));
            *setting = read_type(policy, trimmed(arena, equals + 1, strlen(equals + 1)));
        } else {
            policy->half_parameters = policy->half_compute = policy->half_results =
                read_type(policy, item);
        }
    }
}

void policy_add_rules(Arena *arena, Policy *policy, PrecisionClass precision, const char *text) {
    static const char PREFIX[] = "node:";
    Patterns items = {0};
    patterns_add(arena, &items, text);
    for (size_t i = 0; i < items.count; i++) {
        bool names_nodes = strncasecmp(items.items[i], PREFIX, strlen(PREFIX)) == 0;
        const char *pattern = items.items[i] + (names_nodes ? strlen(PREFIX) : 0);
        if (!*pattern)
            fail_as(STATUS_USAGE, "'node:' needs a name or a glob after it");
        PUSH(arena, policy->rules, (Rule){precision, names_nodes, pattern});
    }
}

const char *policy_types_text(Arena *arena, const Policy *policy) {
    const char *names[] = {"f32", policy->half == DTYPE_BF16 ? "bf16" : "f16"};
    return arena_format(arena, "p=%s,c=%s,o=%s", names[policy->half_parameters],
                        names[policy->half_compute], names[policy->half_results]);
}

const char *rule_text(Arena *arena, const Rule *rule) {
    static const char *const FLAGS[] = {
        [CLASS_DENY] = "deny", [CLASS_FOLLOW] = "follow", [CLASS_ALLOW] = "allow"};
    return arena_format(arena, "--%s %s%s", FLAGS[rule->precision],
                        rule->names_nodes ? "node:" : "", rule->pattern);
}
