#include "ops/reduce/panel.h"

#include "base/parallel.h"

typedef struct {
    AxisView view;
    int64_t rows, pieces, strips;
    PanelBody *body;
    const void *context;
} Panels;

static void run_panels(void *context, int64_t begin, int64_t end) {
    const Panels *panels = context;
    AxisView view = panels->view;
    int64_t band = begin / panels->strips, column = begin % panels->strips * PANEL_WIDTH;
    int64_t outer = band / panels->pieces, row = band % panels->pieces * panels->rows;
    for (int64_t i = begin; i < end; i++) {
        panels->body(panels->context,
                     &(Panel){.first = (outer * view.length + row) * view.inner + column,
                              .rows = MIN(view.length - row, panels->rows),
                              .width = MIN(view.inner - column, PANEL_WIDTH),
                              .stride = view.inner,
                              .result = band * view.inner + column});
        column += PANEL_WIDTH;
        if (column < view.inner)
            continue;
        column = 0;
        band++;
        row += panels->rows;
        if (row >= view.length) {
            row = 0;
            outer++;
        }
    }
}

void for_panels(AxisView view, int64_t rows, PanelBody *body, const void *context) {
    Panels panels = {view, rows,   pieces_of(view.length, rows), pieces_of(view.inner, PANEL_WIDTH),
                     body, context};
    parallel_for(view.outer * panels.pieces * panels.strips,
                 grain_for(rows * MIN(view.inner, PANEL_WIDTH)), run_panels, &panels);
}
