#include "folder/contents.h"

#include "base/hub_cache.h"

typedef struct {
    Contents *contents;
    const char *target;
} Survey;

static void require_outside(const char *path, const char *real_path, const char *target) {
    if (path_lies_within(real_path, target))
        fail_as(STATUS_USAGE, "the output folder holds %s, which is part of the input", path);
}

// Hidden folders belong to tools: .git and .cache describe the fp32 files, or hold them again.
static const char *why_left_out(const TreeEntry *entry) {
    const char *name = path_basename(entry->name);
    if (same(name, ".git"))
        return "it belongs to git";
    if (S_ISDIR(entry->status.st_mode))
        return *name == '.' ? "it is a hidden folder" : NULL;
    return S_ISREG(entry->status.st_mode) ? NULL : "it is a pipe, a socket or a device";
}

static MemberKind kind_of(const TreeEntry *entry) {
    if (why_left_out(entry))
        return MEMBER_LEFT_OUT;
    if (S_ISDIR(entry->status.st_mode))
        return MEMBER_FOLDER;
    // macOS leaves ._model.onnx beside model.onnx.
    bool is_hidden = *path_basename(entry->name) == '.';
    return path_has_suffix(entry->name, ".onnx") && !is_hidden ? MEMBER_MODEL : MEMBER_COPY;
}

static bool add_member(void *user, const TreeEntry *entry) {
    const Survey *survey = user;
    Arena *arena = survey->contents->arena;
    Member member = {kind_of(entry),
                     entry->name,
                     entry->path,
                     path_real(arena, entry->path),
                     entry->status.st_mode & 0777,
                     why_left_out(entry)};
    if (member.kind != MEMBER_LEFT_OUT) {
        if (!member.real_path)
            fail_errno("cannot read %s", entry->path);
        if (same(member.real_path, survey->target))
            return false;
        require_outside(member.path, member.real_path, survey->target);
    }
    PUSH(arena, survey->contents->members, member);
    return member.kind != MEMBER_LEFT_OUT;
}

// Returns how many models use each data file, by its real path.
static Map load_models(Contents *contents, const char *target) {
    Arena *arena = contents->arena;
    Map users = {0};
    FOR_MEMBERS(member, contents) {
        if (member->kind != MEMBER_MODEL)
            continue;
        ampc_model *model = model_load(member->path);
        model_adopt(arena, model);
        member->model = model;
        PUSH(arena, contents->models, member);
        for (size_t i = 0; i < model->ir->data_files.count; i++) {
            const char *data = model->ir->data_files.items[i]->path;
            require_outside(data, data, target);
            if (!map_get(&users, data))
                map_put(arena, &users, data, NEW(arena, size_t));
            ++*(size_t *)map_get(&users, data);
        }
        budget_check();
    }
    return users;
}

// The result is often published, so a link must not draw just any of the user's files into it.
static bool came_with_models(const Contents *contents, const Member *member, const char *root) {
    Arena *scratch = scratch_arena();
    bool did = path_lies_within(member->real_path, root);
    for (size_t i = 0; !did && i < contents->models.count; i++)
        did = hub_cache_serves(scratch, contents->models.items[i]->path, member->real_path);
    arena_free(scratch);
    return did;
}

// Loaders look for the exporter's name, such as model.onnx_data. So a model's only data file keeps
// it, unless other models use that file too.
static const char *choose_data_name(const Contents *contents, const Member *model,
                                    const Map *users) {
    Arena *arena = contents->arena;
    const Model *ir = model->model->ir;
    const char *own = ir->data_files.count == 1 ? ir->data_files.items[0]->path : NULL;
    if (own && *(size_t *)map_get(users, own) == 1) {
        const char *folder = path_folder(arena, model->name);
        FOR_MEMBERS(member, contents)
            if (member->kind == MEMBER_WEIGHTS && same(member->real_path, own) &&
                same(path_folder(arena, member->name), folder))
                return member->name;
    }
    return arena_format(arena, "%s.data", model->name);
}

// That model's data would take the place of the other's.
static void require_distinct_data_names(const Contents *contents) {
    Map owners = {0};
    for (size_t i = 0; i < contents->models.count; i++) {
        const Member *model = contents->models.items[i];
        const Member *other = map_get(&owners, model->data_name);
        if (other)
            fail("%s and %s would both keep their weights in %s; rename one of them", other->path,
                 model->path, model->data_name);
        map_put(contents->arena, &owners, model->data_name, (void *)model);
    }
}

Contents contents_read(Arena *arena, const char *path, const char *target) {
    const char *root = path_real(arena, arena_format(arena, "%s%s", path, *path ? "/" : ""));
    if (!root)
        fail_errno("cannot read the folder %s", path);
    if (path_lies_within(root, target) || same(root, target))
        fail_as(STATUS_USAGE, "the output folder %s the input %s; name a new folder",
                same(root, target) ? "is" : "holds", path);
    Contents contents = {arena, path};
    file_tree_list(arena, path, (TreeWalk){true, add_member, &(Survey){&contents, target}});
    Map users = load_models(&contents, target);
    if (!contents.models.count)
        fail("%s holds no .onnx file to convert", path);
    FOR_MEMBERS(member, &contents) {
        if (member->kind == MEMBER_COPY && map_get(&users, member->real_path))
            member->kind = MEMBER_WEIGHTS;
        if (member->kind == MEMBER_COPY && !came_with_models(&contents, member, root))
            member->kind = MEMBER_LINK;
    }
    for (size_t i = 0; i < contents.models.count; i++)
        contents.models.items[i]->data_name =
            choose_data_name(&contents, contents.models.items[i], &users);
    require_distinct_data_names(&contents);
    return contents;
}
