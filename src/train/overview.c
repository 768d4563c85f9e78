// The part of a report that says what is trained.
#include "train/trainer.h"

// Returns the number of their elements.
static int64_t put_weights(json_t *report, const char *key, const Weights *weights) {
    json_t *list = put_array(report, key);
    int64_t elements = 0;
    for (size_t i = 0; i < weights->count; i++) {
        const Weight *weight = &weights->items[i];
        json_t *entry = put_object(list, NULL);
        put_text(entry, "name", weight->name);
        json_t *shape = put_array(entry, "shape");
        for (int axis = 0; axis < weight->shape.rank; axis++)
            put_integer(shape, NULL, weight->shape.dims[axis]);
        elements += shape_count(&weight->shape);
    }
    return elements;
}

void put_overview(json_t *report, const ampc_trainer *trainer) {
    const Training *training = trainer->training;
    put_integer(report, "frozen_weights", (int64_t)training->frozen_count);
    put_integer(report, "frozen_elements", training->frozen_values);
    put_integer(report, "trained_elements", put_weights(report, "trained", &training->parameters));
    put_weights(report, "statistics", &training->statistics);
}
