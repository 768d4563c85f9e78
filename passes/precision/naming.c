#include "passes/precision/naming.h"

#include <stdlib.h>

#include "base/budget.h"

enum {
    MOST_NAMED_ALONE = 8,
    FEWEST_FOR_GLOB = 3,
    LONGEST_FOR_GLOB = 256,    // of a name, whose globs take the square of its length
    LONGEST_ARGUMENT = 100000, // Linux passes no more than 128 KiB in one
};

// Adds the text as a glob that matches it alone, and that patterns_add() reads back.
static void add_literally(Text *glob, const char *text, const char *end) {
    while (text < end) {
        uint32_t character = 0;
        size_t length = utf8_decode(text, &character);
        if (!length || character_is_command(character) || *text == ',' ||
            (*text == ' ' && !text[1])) {
            text_add(glob, "\\x%02x", (unsigned char)*text++);
            continue;
        }
        text_add(glob, "%s%.*s", strchr("*?[\\", *text) ? "\\" : "", (int)length, text);
        text += length;
    }
}

static const char *literal_glob(Arena *arena, const char *name) {
    Text glob = text_new(arena);
    add_literally(&glob, name, name + strlen(name));
    return glob.chars;
}

// ---- Globs

typedef struct {
    const char *text;
    size_t order;
    VEC(size_t) members; // the wanted nodes that suggested it
    bool is_too_wide;    // another node did too
} Glob;

typedef struct {
    Arena *arena;
    Map by_text;
    VEC(Glob *) all;
} Globs;

static const char DIGITS[] = "0123456789";

// Adds the text with a star for each of its numbers from `first` to `last`.
static void add_with_stars(Text *glob, const char *text, const char *end, int first, int last) {
    for (int number = 0; text < end; number++) {
        const char *digits = MIN(text + strcspn(text, DIGITS), end);
        const char *after = MIN(digits + strspn(digits, DIGITS), end);
        bool is_starred = after > digits && number >= first && number <= last;
        add_literally(glob, text, is_starred ? digits : after);
        text_add(glob, "%s", is_starred ? "*" : "");
        text = after;
    }
}

// Globs that match the name, and that its siblings would suggest too: the name, its head or its
// tail, with stars for none of its numbers, the first, the others or all.
static Patterns globs_for(Arena *arena, const char *name) {
    static const int STARRED[][2] = {{1, 0}, {0, 0}, {1, LONGEST_FOR_GLOB}, {0, LONGEST_FOR_GLOB}};
    const char *end = name + strlen(name);
    Patterns globs = {0};
    for (const char *cut = name; end - name <= LONGEST_FOR_GLOB && cut <= end; cut++) {
        for (size_t i = 0; strchr("/._:-", *cut) && i < COUNT_OF(STARRED); i++) {
            Text head = text_new(arena);
            add_with_stars(&head, name, MIN(cut + 1, end), STARRED[i][0], STARRED[i][1]);
            text_add(&head, "%s", *cut ? "*" : "");
            PUSH(arena, globs, head.chars);
        }
        if (*cut && strchr("/.", *cut))
            PUSH(arena, globs, arena_format(arena, "*%s", literal_glob(arena, cut)));
    }
    return globs;
}

static void suggest(Globs *globs, const Node *node, size_t member) {
    Patterns texts = globs_for(globs->arena, node_label(node));
    for (size_t i = 0; i < texts.count; i++) {
        Glob *glob = map_get(&globs->by_text, texts.items[i]);
        if (!glob) {
            glob = arena_copy(globs->arena, &(Glob){texts.items[i], globs->all.count}, 1,
                              sizeof *glob);
            map_put(globs->arena, &globs->by_text, glob->text, glob);
            PUSH(globs->arena, globs->all, glob);
        }
        if (!glob->members.count || glob->members.items[glob->members.count - 1] != member)
            PUSH(globs->arena, glob->members, member);
    }
}

// This spares most globs the slow test against every node.
static void strike_off(const Globs *globs, const Node *other) {
    Arena *scratch = scratch_arena();
    Patterns texts = globs_for(scratch, node_label(other));
    for (size_t i = 0; i < texts.count; i++) {
        Glob *glob = map_get(&globs->by_text, texts.items[i]);
        if (glob)
            glob->is_too_wide = true;
    }
    arena_free(scratch);
}

// The most members first, and then the glob that says most of their names.
static int compare_globs(const void *left, const void *right) {
    const Glob *a = *(Glob *const *)left, *b = *(Glob *const *)right;
    if (a->members.count != b->members.count)
        return a->members.count > b->members.count ? -1 : 1;
    if (strlen(a->text) != strlen(b->text))
        return strlen(a->text) > strlen(b->text) ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

static bool matches_any(const char *glob, NodeList nodes) {
    Arena *scratch = scratch_arena();
    Patterns read = {0};
    patterns_add(scratch, &read, arena_format(scratch, "node:%s", glob));
    const char *pattern = read.items[0] + strlen("node:");
    bool matches = false;
    for (size_t i = 0; !matches && i < nodes.count; i++)
        for (const Node *node = nodes.items[i]; node; node = node->call)
            matches |= (*node->name && glob_matches(pattern, node->name)) ||
                       glob_matches(pattern, node_output_name(node));
    arena_free(scratch);
    budget_check();
    return matches;
}

// Gives each wanted node that a glob can name that glob, the widest first.
static void choose_globs(Arena *arena, NodeList wanted, NodeList others, const char **chosen) {
    Globs globs = {arena};
    for (size_t i = 0; i < wanted.count; i++)
        suggest(&globs, wanted.items[i], i);
    for (size_t i = 0; i < others.count; i++)
        strike_off(&globs, others.items[i]);
    if (globs.all.count)
        qsort((void *)globs.all.items, globs.all.count, sizeof(Glob *), compare_globs);
    for (size_t i = 0; i < globs.all.count; i++) {
        const Glob *glob = globs.all.items[i];
        size_t unnamed = 0;
        for (size_t j = 0; j < glob->members.count; j++)
            unnamed += !chosen[glob->members.items[j]];
        if (glob->is_too_wide || unnamed < FEWEST_FOR_GLOB || matches_any(glob->text, others))
            continue;
        for (size_t j = 0; j < glob->members.count; j++)
            if (!chosen[glob->members.items[j]])
                chosen[glob->members.items[j]] = glob->text;
    }
}

// ---- Rules

// All that a rule without wildcards could match the nodes by.
static Map names_of(Arena *arena, NodeList nodes) {
    Map names = {0};
    for (size_t i = 0; i < nodes.count; i++)
        for (const Node *node = nodes.items[i]; node; node = node->call) {
            map_put(arena, &names, node->name, (void *)node);
            map_put(arena, &names, node_output_name(node), (void *)node);
        }
    return names;
}

// Names need not be unique, but outputs are, within a graph.
static const char *glob_for_one(Arena *arena, const Node *node, const Map *taken) {
    const char *output = node_output_name(node);
    bool by_output = map_get(taken, node_label(node)) && *output && !map_get(taken, output);
    return literal_glob(arena, by_output ? output : node_label(node));
}

Patterns rules_naming(Arena *arena, NodeList wanted, NodeList others) {
    Arena *scratch = scratch_arena();
    const char **chosen = NEW_ARRAY(scratch, const char *, wanted.count);
    if (wanted.count > MOST_NAMED_ALONE)
        choose_globs(scratch, wanted, others, chosen);
    Map taken = names_of(scratch, others), listed = {0};
    Patterns rules = {0};
    for (size_t i = 0; i < wanted.count; i++) {
        const char *glob = chosen[i] ? chosen[i] : glob_for_one(scratch, wanted.items[i], &taken);
        if (!map_get(&listed, glob))
            PUSH(arena, rules, arena_format(arena, "node:%s", glob));
        map_put(scratch, &listed, glob, &listed);
    }
    arena_free(scratch);
    return rules;
}

const char *deny_flag(Arena *arena, Patterns rules) {
    Text flag = text_new(arena);
    for (size_t i = 0, start = 0; i < rules.count; i++) {
        if (i == 0 || flag.length - start + strlen(rules.items[i]) > LONGEST_ARGUMENT) {
            start = flag.length;
            text_add(&flag, "%s--deny '", i ? "' " : "");
        } else {
            text_add(&flag, ",");
        }
        for (const char *c = rules.items[i]; *c; c++)
            text_add(&flag, *c == '\'' ? "'\\'%c" : "%c", *c);
    }
    text_add(&flag, "%s", rules.count ? "'" : "");
    return flag.chars;
}

const char *deny_flag_for(Arena *arena, const Node *node) {
    NodeList others = {0};
    FOR_ALL_NODES(other, node->graph->model->graph)
        if (other != node)
            PUSH(arena, others, other);
    return deny_flag(arena, rules_naming(arena, (NodeList){.items = &node, .count = 1}, others));
}
