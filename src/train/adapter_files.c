// The adapters alone, in the files that PEFT's save_pretrained() writes.
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "train/safetensors.h"
#include "train/trained_model.h"

AdapterPaths adapter_paths(Arena *arena, const char *path) {
    if (path_has_suffix(path, ".safetensors"))
        return (AdapterPaths){path};
    return (AdapterPaths){arena_format(arena, "%s/adapter_model.safetensors", path),
                          arena_format(arena, "%s/adapter_config.json", path)};
}

// Returns whether it is new.
static bool make_folder(const char *path) {
    if (mkdir(path, 0777) == 0)
        return true;
    if (errno != EEXIST)
        fail_errno("%s: cannot make the folder", path);
    return false;
}

void try_adapter_paths(const char *path) {
    Arena *scratch = scratch_arena();
    AdapterPaths paths = adapter_paths(scratch, path);
    if (paths.config && make_folder(path))
        rmdir(path);
    else
        output_path_try(paths.tensors);
    arena_free(scratch);
}

typedef struct {
    Arena *arena;
    Map results;
    Safetensors contents;
} Export;

static void add_tensor(Export *export, const char *module, const char *role, const Value *weight,
                       bool is_transposed, Shape shape) {
    Tensor tensor = {TENSOR_DENSE, DTYPE_F32, shape,
                     result_copy(export->arena, &export->results, weight, is_transposed)};
    const char *name = arena_format(export->arena, "base_model.model.%s.%s", module, role);
    PUSH(export->arena, export->contents.tensors, (NamedTensor){name, tensor});
}

// For a convolution, A is a convolution with the same window, and B one of a single pixel.
static void add_adapter(Export *export, const Adapter *adapter) {
    int64_t inputs = adapter->a->initializer->dims[0], rank = adapter->a->initializer->dims[1];
    Shape a = SHAPE(rank, inputs), b = SHAPE(adapter->b->initializer->dims[1], rank);
    if (adapter->filters.rank) {
        a = adapter->filters;
        a.dims[0] = rank;
    }
    while (b.rank < a.rank)
        shape_push(&b, 1);
    add_tensor(export, adapter->module, "lora_A.weight", adapter->a, true, a);
    add_tensor(export, adapter->module, "lora_B.weight", adapter->b, true, b);
}

static void add_head(Export *export, const NewHead *head) {
    const Literal *literal = head->weight->initializer;
    Shape shape = head->is_transposed ? shape_from(literal->dims, literal->rank)
                                      : SHAPE(literal->dims[1], literal->dims[0]);
    add_tensor(export, head->module, "weight", head->weight, !head->is_transposed, shape);
    add_tensor(export, head->module, "bias", head->bias, false, SHAPE(shape.dims[0]));
}

static const char *config_text(Arena *arena, const ampc_trainer *trainer) {
    const Training *training = trainer->training;
    json_t *config = json_own(arena, json_object());
    put_text(config, "peft_type", "LORA");
    put_integer(config, "r", trainer->settings.adapters.rank);
    put_real(config, "lora_alpha", trainer->settings.adapters.alpha);
    json_t *targets = put_array(config, "target_modules");
    for (size_t i = 0; i < training->adapters.count; i++)
        put_text(targets, NULL, training->adapters.items[i].module);
    if (training->head.module)
        put_text(put_array(config, "modules_to_save"), NULL, training->head.module);
    return json_lines(arena, config);
}

static void note_others(ampc_trainer *trainer, const char *path) {
    const Training *training = trainer->training;
    for (size_t i = 0; i < training->parameters.count + training->statistics.count; i++) {
        const Weight *weight = i < training->parameters.count
                                   ? &training->parameters.items[i]
                                   : &training->statistics.items[i - training->parameters.count];
        if (weight->source->id < training->first_new_value) {
            trainer_note(trainer, "%s lacks the trained weights that are no adapters, such as '%s'",
                         path, weight->path);
            return;
        }
    }
}

void trainer_save_adapters(ampc_trainer *trainer, const char *path) {
    const Training *training = trainer->training;
    if (!training->adapters.count)
        fail_as(STATUS_USAGE, "there are no adapters to save without the option \"lora\"");
    Arena *arena = scratch_arena();
    AdapterPaths paths = adapter_paths(arena, path);
    claim_output(&trainer->files, ROLE_ADAPTERS, "the adapters", paths.tensors);
    claim_output(&trainer->files, ROLE_ADAPTERS, "the adapters' settings", paths.config);
    Export export = {
        arena, result_weights(arena, trainer), {.metadata = json_own(arena, json_object())}};
    for (size_t i = 0; i < training->adapters.count; i++)
        add_adapter(&export, &training->adapters.items[i]);
    if (training->head.module)
        add_head(&export, &training->head);
    const char *config = config_text(arena, trainer);
    put_text(export.contents.metadata, "format", "pt");
    put_text(export.contents.metadata, "adapter_config", config);

    if (paths.config)
        make_folder(path);
    OutputFile *files[] = {output_file_open(arena, paths.tensors),
                           paths.config ? output_file_open(arena, paths.config) : NULL};
    safetensors_write(files[0], &export.contents);
    if (paths.config)
        output_file_write(files[1], config, strlen(config));
    output_files_commit(files, paths.config ? 2 : 1);
    note_others(trainer, path);
    arena_free(arena);
}
