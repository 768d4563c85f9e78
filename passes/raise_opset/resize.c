// Upsample and Resize. Before version 11 the specification does not say which pixels they read,
// so the adapters keep what onnxruntime does.
#include "ir/schema.h"
#include "passes/raise_opset/raise.h"

enum { ROI = 1, SCALES = 2, SIZES = 3 };
static const char COORDINATES[] = "coordinate_transformation_mode";

void upsample_9(Node *node) {
    Floats scales = attr_floats(node, "scales");
    node_set_input(node, 1,
                   constant_before(node, "scales", DTYPE_F32, 1, scales.count, scales.items));
    attr_remove(node, "scales");
}

void upsample_10(Node *node) {
    node->op_type = "Resize";
}

typedef struct {
    bool may_shrink, may_grow;
} Scaling;

static Scaling scaling_of(const Node *node, const Value *scales) {
    if (same(node->schema->op_type, "Upsample"))
        return (Scaling){.may_grow = true};
    const Literal *literal = fixed_literal(scales);
    if (!literal || literal->dtype != DTYPE_F32)
        return (Scaling){true, true};
    const float *factors = literal_elements(node->graph->model->arena, literal);
    Scaling scaling = {0};
    for (int64_t i = 0; i < literal->count; i++) {
        scaling.may_shrink |= factors[i] < 1;
        scaling.may_grow |= factors[i] > 1;
    }
    return scaling;
}

static void set_sampling(Node *node, Value *roi, Value *scales, const char *nearest_mode) {
    node_set_input(node, ROI, roi);
    node_set_input(node, SCALES, scales);
    attr_set_string(node, COORDINATES, "asymmetric");
    if (nearest_mode)
        attr_set_string(node, "nearest_mode", nearest_mode);
}

// The nearest pixel was found by rounding up along axes that shrink, and down along the others.
// Now a node has one way of rounding, so it takes two to do both.
void resize_11(Node *node) {
    Value *scales = node_input(node, 1);
    Value *roi = constant_before(node, "roi", DTYPE_F32, 1, 0, NULL);
    Scaling scaling = scaling_of(node, scales);
    if (!same(attr_string(node, "mode", "nearest"), "nearest")) {
        set_sampling(node, roi, scales, NULL);
    } else if (!scaling.may_shrink || !scaling.may_grow) {
        set_sampling(node, roi, scales, scaling.may_shrink ? "ceil" : "floor");
    } else {
        Value *one = constant_before(node, "one", DTYPE_F32, 0, 1, &(float){1});
        Value *down = insert_before(node, "Min", "scales_down", scales, one)->outputs[0];
        Value *up = insert_before(node, "Max", "scales_up", scales, one)->outputs[0];
        Node *shrink = insert_before(node, "Resize", "shrunk", node_input(node, 0), NULL);
        set_sampling(shrink, roi, down, "ceil");
        node_set_input(node, 0, shrink->outputs[0]);
        set_sampling(node, roi, up, "floor");
    }
}

// These coordinates lie half a pixel past those of half_pixel, which other rounding makes up for.
static void replace_tf_half_pixel(Node *node) {
    const char *rounding = attr_string(node, "nearest_mode", "round_prefer_floor");
    if (!same(attr_string(node, "mode", "nearest"), "nearest"))
        fail_to_express(node, "interpolation with tf_half_pixel_for_nn");
    if (!same(rounding, "floor") && !same(rounding, "round_prefer_floor"))
        fail_to_express(node, "rounding up with tf_half_pixel_for_nn");
    attr_set_string(node, COORDINATES, "half_pixel");
    attr_set_string(node, "nearest_mode", same(rounding, "floor") ? "round_prefer_ceil" : "ceil");
}

// Inputs that did not apply had to be empty tensors, and now are omitted.
void resize_13(Node *node) {
    for (size_t i = ROI; i <= SIZES; i++) {
        const Literal *literal = fixed_literal(node_input(node, i));
        if (literal && literal->count == 0)
            replace_input(node, i, NULL);
    }
    if (node_input(node, SIZES) && !fixed_literal(node_input(node, SCALES)))
        replace_input(node, SCALES, NULL);
    if (same(attr_string(node, COORDINATES, ""), "tf_half_pixel_for_nn"))
        replace_tf_half_pixel(node);
}
