#include "report/page.h"

#include "base/output_file.h"
#include "report/page_template.h"
#include "report/report.h"

static const char DATA_MARK[] = "@DATA@";

json_t *page_data_new(Arena *arena, const char *kind, const char *model_path) {
    json_t *data = json_own(arena, json_object());
    put_text(data, "kind", kind);
    put_text(data, "model", model_path);
    put_text(data, "version", AMPC_VERSION);
    return data;
}

static void spare(Page *page, const InputFile *file) {
    if (file && file->path)
        PUSH(page->arena, page->spared, arena_format(page->arena, "%s", file->path));
}

static void page_spare_model(Page *page, const Model *model) {
    spare(page, model->file);
    for (size_t i = 0; i < model->data_files.count; i++)
        spare(page, model->data_files.items[i]);
}

Page page_new(Arena *arena, const json_t *data, const Model *spared) {
    Page page = {arena, json_line(arena, data, JSON_COMPACT | JSON_REAL_PRECISION(8))};
    page_spare_model(&page, spared);
    return page;
}

// Without a '<', no name can end the element that holds the data.
static void write_escaped(OutputFile *file, const char *json) {
    static const char ESCAPE[] = "\\u003c";
    for (const char *angle; (angle = strchr(json, '<')); json = angle + 1) {
        output_file_write(file, json, (size_t)(angle - json));
        output_file_write(file, ESCAPE, strlen(ESCAPE));
    }
    output_file_write(file, json, strlen(json));
}

void page_save(const Page *page, const char *path) {
    for (size_t i = 0; i < page->spared.count; i++)
        if (paths_are_one_file(path, page->spared.items[i]))
            fail("the report would replace %s, which holds a model", path);
    const char *html = (const char *)PAGE_TEMPLATE, *mark = strstr(html, DATA_MARK);
    const char *rest = mark + strlen(DATA_MARK);
    Arena *scratch = scratch_arena();
    OutputFile *file = output_file_open(scratch, path);
    output_file_write(file, html, (size_t)(mark - html));
    write_escaped(file, page->json);
    output_file_write(file, rest, strlen(rest));
    output_file_commit(file);
    arena_free(scratch);
}

void save_conversion_page(const ampc_model *mixed, const char *path, const ampc_options *options) {
    const Conversion *conversion = conversion_of(mixed);
    Arena *arena = scratch_arena();
    json_t *data = page_data_new(arena, "convert", mixed->path);
    put_json(data, "summary", json_incref(summary_json(arena, conversion)));
    if (conversion->accuracy && options_have_data(options)) {
        Comparison comparison =
            comparison_new(arena, conversion->source, mixed, options->measure.calibrate, options);
        page_put_comparison(arena, data, &comparison, conversion->plan);
    } else {
        page_put_plan(data, conversion->plan);
    }
    Page page = page_new(arena, data, mixed->ir);
    page_save(&page, path);
}

Page check_page(Arena *arena, const Comparison *comparison, json_t *report,
                const ampc_model *original, const ampc_model *mixed) {
    Arena *scratch = scratch_arena();
    json_t *data = page_data_new(scratch, "check", mixed->path);
    put_text(data, "original", original->path);
    put_json(data, "check", json_incref(report));
    page_put_comparison(scratch, data, comparison, NULL);
    Page page = page_new(arena, data, original->ir);
    page_spare_model(&page, mixed->ir);
    return page;
}
