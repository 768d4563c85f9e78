// Which files the samples at a path are read from.
#include "data/claim.h"

#include "data/data.h"
#include "data/folder.h"

void data_claim_inputs(Claims *claims, const char *clause, const char *path, const Graph *graph) {
    if (!path)
        return;
    Arena *scratch = scratch_arena();
    Wanted wanted = wanted_new(scratch, graph);
    Names beside;
    Samples samples = data_samples(scratch, path, &wanted, &beside);
    for (size_t i = 0; i < beside.count; i++)
        claim_input(claims, ROLE_OTHER, clause, path_join(scratch, path, beside.items[i]));
    for (size_t i = 0; i < samples.count; i++) {
        const char *sample = samples.items[i].path;
        if (!is_folder(sample)) {
            claim_input(claims, ROLE_OTHER, clause, sample);
            continue;
        }
        Names names = folder_list(scratch, sample);
        for (size_t j = 0; j < names.count; j++) {
            const char *name = names.items[j];
            if (path_has_suffix(name, ".npy") || glob_matches("input_[0-9]*.pb", name))
                claim_input(claims, ROLE_OTHER, clause, path_join(scratch, sample, name));
        }
    }
    arena_free(scratch);
}
