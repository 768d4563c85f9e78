// The JSON reports. Their keys are part of the API: add, but never rename or remove.
#pragma once

#include "compile/convert.h"

json_t *contents_json(Arena *arena, const Model *model);
json_t *metadata_json(Arena *arena, const Model *model);
json_t *summary_json(Arena *arena, const Conversion *conversion);

const char *report_text(Arena *arena, const ampc_model *model, ampc_report report);
void save_plan(const ampc_model *mixed, const char *path);
