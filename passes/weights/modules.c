#include "passes/weights/modules.h"

// Real paths are far shorter. The bound keeps the work on a name linear.
enum { LONGEST_PATH = 1024 };

// The name is like "/features/features.3/norm/Add": a scope repeats its parent's if it is a number.
const char *module_of_node(Arena *arena, const Node *node) {
    const char *source = node->module ? node->module : node->name, *previous = "";
    if (strlen(source) > LONGEST_PATH)
        return "";
    if (node->module)
        return node->module;
    Text path = text_new(arena);
    size_t previous_length = 0;
    for (const char *scope = source, *end; (end = strchr(scope, '/')); scope = end + 1) {
        size_t length = (size_t)(end - scope);
        bool repeats = previous_length && length > previous_length &&
                       strncmp(scope, previous, previous_length) == 0 &&
                       scope[previous_length] == '.';
        size_t skipped = repeats ? previous_length + 1 : 0;
        if (length)
            text_add(&path, "%s%.*s", path.length ? "." : "", (int)(length - skipped),
                     scope + skipped);
        previous = scope;
        previous_length = length;
    }
    return path.chars;
}

bool is_path(const char *name) {
    return strchr(name, '.') && !strpbrk(name, ":/") && strlen(name) <= LONGEST_PATH;
}

const char *path_parent(Arena *arena, const char *path) {
    const char *dot = strrchr(path, '.');
    return dot ? arena_string(arena, path, (size_t)(dot - path)) : "";
}

bool path_is_in(const char *path, const char *module) {
    size_t length = strlen(module);
    return length && strncmp(path, module, length) == 0 && path[length] == '.';
}

const char *path_without_numbers(Arena *arena, const char *path) {
    Text text = text_new(arena);
    for (size_t length = 0; *path; path += length + (path[length] == '.')) {
        length = strcspn(path, ".");
        bool is_number = length && strspn(path, "0123456789") == length;
        text_add(&text, "%s%.*s", text.length ? "." : "", is_number ? 1 : (int)length,
                 is_number ? "#" : path);
    }
    return text.chars;
}

static const char *last_part(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot ? dot + 1 : path;
}

// Whether leaving out some of the whole's parts gives the other.
static bool abridges(Arena *arena, const char *part, const char *whole) {
    for (; *part && *whole; whole = path_parent(arena, whole))
        if (same(last_part(part), last_part(whole)))
            part = path_parent(arena, part);
    return !*part;
}

void learn_correction(Corrections *corrections, const char *of_node, const char *of_weight) {
    Arena *arena = corrections->arena;
    if (same(of_node, of_weight) || !abridges(arena, of_node, of_weight))
        return;
    // The outermost modules hold others, of which this weight tells nothing.
    while (strchr(of_node, '.') && same(last_part(of_node), last_part(of_weight))) {
        map_put(arena, &corrections->whole_paths, of_node, (void *)of_weight);
        of_node = path_parent(arena, of_node);
        of_weight = path_parent(arena, of_weight);
    }
}

const char *corrected(const Corrections *corrections, const char *module) {
    Arena *arena = corrections->arena;
    for (const char *outer = module; corrections->whole_paths.count && *outer;
         outer = path_parent(arena, outer)) {
        const char *whole = map_get(&corrections->whole_paths, outer);
        if (whole)
            return arena_format(arena, "%s%s", whole, module + strlen(outer));
    }
    return module;
}
