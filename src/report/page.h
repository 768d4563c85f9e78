// The report page: page.html with its style and scripts inlined, and one JSON document for them to
// draw. That document is private to the page.
#pragma once

#include "check/comparison.h"
#include "passes/precision/precision.h"

typedef struct {
    const char *json;
    const Claims *files; // which saving must spare
} Page;

// `kind` is "convert", "check" or "train".
json_t *page_data_new(Arena *arena, const char *kind, const char *model_path);
// Each adds "nodes", a row for each node. The plan gives the reasons; beside a comparison it may be
// null.
void page_put_plan(json_t *data, const Plan *plan);
void page_put_comparison(Arena *arena, json_t *data, const Comparison *comparison,
                         const Plan *plan);

Page page_new(Arena *arena, const json_t *data, const Claims *files);
void page_save(const Page *page, const char *path);

Page check_page(Arena *arena, const Comparison *comparison, json_t *report,
                const ampc_model *original, const ampc_model *mixed);
void save_conversion_page(const ampc_model *mixed, const char *path, const ampc_options *options);
void save_training_page(const ampc_trainer *trainer, const char *path);
