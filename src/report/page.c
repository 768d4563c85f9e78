#include "report/page.h"

#include "base/output_file.h"
#include "data/claim.h"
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

Page page_new(Arena *arena, const json_t *data, const Claims *files) {
    return (Page){json_line(arena, data, JSON_COMPACT | JSON_REAL_PRECISION(8)), files};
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
    Arena *scratch = scratch_arena();
    claim_output(&(Claims){scratch, page->files}, ROLE_OTHER, "the report", path);
    const char *html = (const char *)PAGE_TEMPLATE, *mark = strstr(html, DATA_MARK);
    const char *rest = mark + strlen(DATA_MARK);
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
    Claims files = {arena, &mixed->files};
    conversion_claim_inputs(&files, conversion->source->ir, options);
    json_t *data = page_data_new(arena, "convert", mixed->path);
    put_json(data, "summary", json_incref(summary_json(arena, conversion)));
    if (conversion->accuracy && options_have_data(options)) {
        Comparison comparison =
            comparison_new(arena, conversion->source, mixed, options->measure.calibrate, options);
        page_put_comparison(arena, data, &comparison, conversion->plan);
    } else {
        page_put_plan(data, conversion->plan);
    }
    Page page = page_new(arena, data, &files);
    page_save(&page, path);
}

Page check_page(Arena *arena, const Comparison *comparison, json_t *report,
                const ampc_model *original, const ampc_model *mixed) {
    Arena *scratch = scratch_arena();
    json_t *data = page_data_new(scratch, "check", mixed->path);
    put_text(data, "original", original->path);
    put_json(data, "check", json_incref(report));
    page_put_comparison(scratch, data, comparison, NULL);
    // The page outlives the models, so it takes copies.
    Claims *files = NEW(arena, Claims);
    files->arena = arena;
    claims_add(files, &original->files);
    claims_add(files, &mixed->files);
    data_claim_inputs(files, "is the input of --input", comparison->set->options->measure.input,
                      original->ir->graph);
    return page_new(arena, data, files);
}
