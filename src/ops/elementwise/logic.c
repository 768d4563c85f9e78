// Logic on booleans and on bits. Any byte but zero is true.
#include "ops/elementwise/formula.h"
#include "ops/gradient.h"

BINARY(and_booleans, uint8_t, (a != 0) & (b != 0))

static void run_and(const OpCall *call) {
    apply(call, (Formula){.boolean = and_booleans});
}

const OpDef op_And = {"And", BROADCAST_OP(CLASS_FOLLOW), .run = run_and};

BINARY(or_booleans, uint8_t, (a | b) != 0)

static void run_or(const OpCall *call) {
    apply(call, (Formula){.boolean = or_booleans});
}

const OpDef op_Or = {"Or", BROADCAST_OP(CLASS_FOLLOW), .run = run_or};

BINARY(xor_booleans, uint8_t, !a != !b)

static void run_xor(const OpCall *call) {
    apply(call, (Formula){.boolean = xor_booleans});
}

const OpDef op_Xor = {"Xor", BROADCAST_OP(CLASS_FOLLOW), .run = run_xor};

UNARY(not_booleans, uint8_t, !x)

static void run_not(const OpCall *call) {
    apply(call, (Formula){.boolean = not_booleans});
}

const OpDef op_Not = {"Not", UNARY_OP(CLASS_FOLLOW), .run = run_not};

BINARY(and_bits, uint64_t, (a & b))

static void run_bitwise_and(const OpCall *call) {
    apply(call, (Formula){.i64 = and_bits, .u64 = and_bits});
}

const OpDef op_BitwiseAnd = {"BitwiseAnd", BROADCAST_OP(CLASS_FOLLOW), .run = run_bitwise_and};

BINARY(or_bits, uint64_t, a | b)

static void run_bitwise_or(const OpCall *call) {
    apply(call, (Formula){.i64 = or_bits, .u64 = or_bits});
}

const OpDef op_BitwiseOr = {"BitwiseOr", BROADCAST_OP(CLASS_FOLLOW), .run = run_bitwise_or};

BINARY(xor_bits, uint64_t, a ^ b)

static void run_bitwise_xor(const OpCall *call) {
    apply(call, (Formula){.i64 = xor_bits, .u64 = xor_bits});
}

const OpDef op_BitwiseXor = {"BitwiseXor", BROADCAST_OP(CLASS_FOLLOW), .run = run_bitwise_xor};

UNARY(not_bits, uint64_t, ~x)

static void run_bitwise_not(const OpCall *call) {
    apply(call, (Formula){.i64 = not_bits, .u64 = not_bits});
}

const OpDef op_BitwiseNot = {"BitwiseNot", UNARY_OP(CLASS_FOLLOW), .run = run_bitwise_not};

// A negative count shifts every bit out, as one that is too large does.
BINARY(shift_left, uint64_t, b < 64 ? a << b : 0)
BINARY(shift_right, uint64_t, b < 64 ? a >> b : 0)
BINARY(shift_right_signed, int64_t, a >> MIN((uint64_t)b, 63))

static void run_bit_shift(const OpCall *call) {
    static const char *const directions[] = {"LEFT", "RIGHT", NULL};
    attr_required(call->node, "direction", ATTR_STRING);
    if (attr_choice(call->node, "direction", directions) == 0)
        apply(call, (Formula){.i64 = shift_left, .u64 = shift_left});
    else
        apply(call, (Formula){.i64 = shift_right_signed, .u64 = shift_right});
}

const OpDef op_BitShift = {"BitShift", BROADCAST_OP(CLASS_FOLLOW), .run = run_bit_shift};

#define SELECTION(name, type)                                                                      \
    ROW_FUNCTION(name, type, type, OPERAND(a, 1);                                                  \
                 OPERAND(b, 2), ((const uint8_t *)copy.in[0])[i] ? a : b)

SELECTION(select_8, uint8_t)
SELECTION(select_16, uint16_t)
SELECTION(select_32, uint32_t)
SELECTION(select_64, uint64_t)

static void run_where(const OpCall *call) {
    static RowFunction *const by_size[] = {
        [1] = select_8, [2] = select_16, [4] = select_32, [8] = select_64};
    DType dtype = call->out[0]->dtype;
    map_elements(call->out[0], &(Mapping){by_size[dtype_size(dtype)],
                                          .in = {call->in[0], call->in[1], call->in[2]},
                                          .takes = {DTYPE_BOOL, dtype, dtype}, .gives = dtype});
}

static void where_gradient(Backward *b) {
    Value *zero = emit_cast(b, emit_scalar(b, 0), b->dy->type.dtype);
    give_broadcast(b, 1, EMIT(b, "Where", b->x[0], b->dy, zero));
    give_broadcast(b, 2, EMIT(b, "Where", b->x[0], zero, b->dy));
}

const OpDef op_Where = {"Where",
                        .traits = OP_ELEMENTWISE | OP_MOVES,
                        .precision = CLASS_FOLLOW,
                        .shape = shape_by_broadcast,
                        .run = run_where,
                        .gradient = where_gradient};
