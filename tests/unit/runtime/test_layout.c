// Copying into blocked layouts and back, against the definition of a layout.
#include "runtime/layout.h"
#include "runtime/sweep.h"
#include "support.h"

// With its outermost blocks in a random order.
static Layout random_layout(Dice *dice) {
    Layout layout = {.block_count = (int)roll(dice, 4), .size = 1};
    for (int64_t rank = 1 + roll(dice, 4); rank > 0; rank--)
        shape_push(&layout.shape, 1 + roll(dice, 20));
    for (int i = 0; i < layout.block_count; i++) {
        layout.block_axes[i] = roll(dice, layout.shape.rank);
        layout.size *= layout.block_sizes[i] = PICK(dice, 2, 3, 8);
    }
    for (int i = 0, first = (int)roll(dice, 4); i < layout.shape.rank; i++) {
        int axis = (first + i) % layout.shape.rank;
        layout.strides[axis] = layout.size;
        layout.size *= (layout.shape.dims[axis] - 1) / layout_block(&layout, axis) + 1;
    }
    return layout;
}

static int64_t offset_of(const Layout *layout, int64_t element) {
    int64_t index[MAX_RANK] = {0}, offset = 0, stride = 1;
    for (int axis = layout->shape.rank - 1; axis >= 0; element /= layout->shape.dims[axis--])
        index[axis] = element % layout->shape.dims[axis];
    for (int i = layout->block_count - 1; i >= 0; stride *= layout->block_sizes[i--]) {
        offset += index[layout->block_axes[i]] % layout->block_sizes[i] * stride;
        index[layout->block_axes[i]] /= layout->block_sizes[i];
    }
    for (int axis = 0; axis < layout->shape.rank; axis++)
        offset += index[axis] * layout->strides[axis];
    return offset;
}

Test(layout, elements_go_to_their_places_and_the_padding_is_zero) {
    Dice dice = {arena_new(NULL), 1};
    for (int round = 0; round < 300; round++, arena_reset(dice.arena)) {
        Layout layout = random_layout(&dice);
        int64_t count = shape_count(&layout.shape);
        const float *elements = random_floats(&dice, count);
        float *wanted = NEW_ARRAY(dice.arena, float, layout.size);
        for (int64_t i = 0; i < count; i++)
            wanted[offset_of(&layout, i)] = elements[i];

        float *blocked = random_floats(&dice, layout.size);
        View plain = view_dense(elements, DTYPE_F32, layout.shape);
        layout_clear_padding(&layout, DTYPE_F32, blocked);
        layout_copy(&layout, blocked, &plain, true);
        cr_assert_arr_eq(blocked, wanted, (size_t)layout.size * sizeof(float), "round %d", round);
        plain.data = random_floats(&dice, count);
        layout_copy(&layout, blocked, &plain, false);
        cr_assert_arr_eq(plain.data, elements, (size_t)count * sizeof(float), "round %d", round);
    }
    arena_free(dice.arena);
}
