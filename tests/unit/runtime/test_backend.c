// What the command cannot show: one backend meeting many shapes.
#include "ops/evaluate.h"
#include "passes/passes.h"
#include "runtime/dnnl/primitive.h"
#include "support.h"

static Tensor noise(Heap *heap, Shape shape) {
    Tensor tensor = {.dtype = DTYPE_F32, .shape = shape};
    tensor_allocate(heap, &tensor);
    // Small integers, so that sums are exact in any order, and half weights are too.
    uint32_t state = 1;
    for (int64_t i = 0; i < shape_count(&shape); i++) {
        state = state * 1664525 + 1013904223;
        ((float *)tensor.data)[i] = (float)(state >> 29) - 4;
    }
    return tensor;
}

static void check_against_portable(Arena *arena, Backend *backend, const Node *node, Tensor x,
                                   Tensor weights) {
    Tensor *tensors = NEW_ARRAY(arena, Tensor, node->graph->model->value_count);
    tensors[node_input(node, 0)->id] = x;
    tensors[node_input(node, 1)->id] = tensor_for_literal(node_input(node, 1)->initializer);
    OpCall call = call_new(arena, heap_new(arena), node, tensors);
    call_shape(&call);
    call_allocate(&call);
    const Kernel *kernel = backend_kernel(backend, arena, &call);
    cr_assert(kernel, "declined %s", shape_text(&x.shape).chars);
    cr_assert_eq(kernel->packed_inputs, INPUT(1));
    // Whatever the scratch holds must not matter; these bytes are NaN in every type.
    void *scratch = arena_buffer(arena, kernel->scratch_size, 1);
    kernel->run(kernel, &call, memset(scratch, 0xff, kernel->scratch_size));
    int64_t count = tensor_count(call.out[0]);
    const float *got = arena_copy(arena, call.out[0]->data, (size_t)count, sizeof *got);

    call_set_input(&call, 1, &weights);
    call_run(&call);
    int64_t wrong = 0;
    for (int64_t i = 0; i < count; i++)
        wrong += got[i] != ((const float *)call.out[0]->data)[i];
    cr_assert_eq(wrong, 0, "%s is wrong for %s", kernel->name, shape_text(&x.shape).chars);
}

// The shapes end with one of rank 0.
static void check_one_copy(Arena *arena, const char *op, Shape weights_shape, const Shape *shapes) {
    static const DType types[] = {DTYPE_F32, DTYPE_F16, DTYPE_BF16};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        Model *model = parse(arena, arena_format(arena,
                                                 "opset 22 graph (x: fp32) { w: fp32[1] = {0} "
                                                 "y = %s(x, w) return y }",
                                                 op));
        pass_infer(model);
        Heap *heap = heap_new(arena);
        Tensor weights = noise(heap, weights_shape);
        const Literal *literal = literal_new(arena, DTYPE_F32, (size_t)weights_shape.rank,
                                             weights_shape.dims, weights.data);
        value_named(model, "w")->initializer = literal_retyped(arena, literal, types[i]);
        Backend *backend = backend_new(arena);
        for (const Shape *shape = shapes; shape->rank > 0; shape++)
            check_against_portable(arena, backend, producer_of(model, "y"), noise(heap, *shape),
                                   weights);
        cr_assert_eq(backend->packed.count, 1);
    }
}

TEST(backend, a_matrix_is_packed_once_for_any_number_of_rows) {
    check_one_copy(arena, "MatMul", SHAPE(1030, 333),
                   (Shape[]){SHAPE(1030), SHAPE(2, 1030), SHAPE(3, 47, 1030), {0}});
    check_one_copy(arena, "Gemm<transB=1>", SHAPE(333, 1030),
                   (Shape[]){SHAPE(70, 1030), SHAPE(1, 1030), {0}});
}

// oneDNN wants different layouts for these.
TEST(backend, a_filter_is_packed_once_for_any_image) {
    const Shape images[] = {SHAPE(1, 200, 3, 3), SHAPE(1, 200, 14, 14), SHAPE(4, 200, 7, 7),
                            SHAPE(1, 200, 1, 1), SHAPE(1, 200, 2, 50),  {0}};
    check_one_copy(arena, "Conv<pads=[1,1,1,1]>", SHAPE(250, 200, 3, 3), images);
    check_one_copy(arena, "Conv", SHAPE(250, 200, 1, 1), images);
    check_one_copy(arena, "Conv<group=200, pads=[1,1,1,1]>", SHAPE(200, 1, 3, 3), images);
    check_one_copy(arena, "ConvTranspose<strides=[2,2]>", SHAPE(200, 100, 2, 3), images);
}
