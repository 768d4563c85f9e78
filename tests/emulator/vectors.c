// AVX512-BF16, and the two conversions of AVX512-FP16. They act on the XSAVE area in the signal's
// frame, from which Linux restores the registers.
#include <cpuid.h>
#include <immintrin.h>

#include "emulator.h"

typedef union {
    uint8_t bytes[64];
    uint16_t halves[32];
    uint32_t words[16];
    float floats[16];
} Vector;

// The area's components. Each of the first 16 registers is spread over three.
enum { XMM = 1, YMM_TOPS = 2, MASKS = 5, ZMM_TOPS = 6, LAST_16_ZMM = 7, IN_USE_OFFSET = 512 };
static struct { unsigned offset, size; } components[8] = {[XMM] = {160, 256}};

void find_vector_registers(void) {
    for (unsigned i = YMM_TOPS, unused; i <= LAST_16_ZMM; i++)
        __cpuid_count(0xd, i, components[i].size, components[i].offset, unused, unused);
}

// A component that is all zeros may be marked as unused, and is then neither saved nor restored.
static uint8_t *component(uint8_t *xsave, int number) {
    uint8_t *start = xsave + components[number].offset;
    if (!(xsave[IN_USE_OFFSET] >> number & 1))
        memset(start, 0, components[number].size);
    xsave[IN_USE_OFFSET] |= 1 << number;
    return start;
}

// Where a register has its bytes from 16 * quarter on.
static uint8_t *quarter_of(uint8_t *xsave, long number, long quarter) {
    if (number >= 16)
        return component(xsave, LAST_16_ZMM) + 64 * (number - 16) + 16 * quarter;
    if (quarter >= 2)
        return component(xsave, ZMM_TOPS) + 32 * number + 16 * (quarter - 2);
    return component(xsave, quarter ? YMM_TOPS : XMM) + 16 * number;
}

static Vector read_register(uint8_t *xsave, int number) {
    Vector vector;
    for (long i = 0; i < 4; i++)
        memcpy(vector.bytes + 16 * i, quarter_of(xsave, number, i), 16);
    return vector;
}

static bool is_selected(const Instruction *op, uint8_t *xsave, long lane) {
    return !op->mask || component(xsave, MASKS)[8L * op->mask + lane / 8] >> lane % 8 & 1;
}

// Memory that the mask leaves out may not be there.
static Vector read_operand(const Instruction *op, uint8_t *xsave, long size) {
    if (!op->has_memory)
        return read_register(xsave, op->rm);
    Vector vector = {0};
    const uint8_t *memory = op->base + op->index;
    for (long i = 0; i < op->lanes; i++)
        if (is_selected(op, xsave, i))
            memcpy(vector.bytes + i * size, memory + (op->broadcasts ? 0 : i * size), size);
    return vector;
}

// Writes so many elements of this size under the mask, and zeros after them.
static bool write_result(const Instruction *op, uint8_t *xsave, Vector y, long count, long size) {
    Vector old = op->zeroes ? (Vector){0} : read_register(xsave, op->reg);
    for (long i = 0; i < count; i++)
        if (!is_selected(op, xsave, i))
            memcpy(y.bytes + i * size, old.bytes + i * size, size);
    memset(y.bytes + count * size, 0, sizeof y - count * size);
    for (long i = 0; i < 4; i++)
        memcpy(quarter_of(xsave, op->reg, i), y.bytes + 16 * i, 16);
    return true;
}

static uint16_t to_bf16(uint32_t bits) {
    if ((bits & 0x7fffffff) > 0x7f800000)
        return bits >> 16 | 0x40; // a NaN stays one
    if (!(bits & 0x7f800000))
        return bits >> 16 & 0x8000;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static bool add_products(const Instruction *op, uint8_t *xsave) {
    Vector a = read_register(xsave, op->vvvv), b = read_operand(op, xsave, 4);
    Vector y = read_register(xsave, op->reg);
    for (int i = 2 * op->lanes - 1; i >= 0; i--) // the odd product of a pair comes first
        y.floats[i / 2] += from_bf16(a.halves[i]) * from_bf16(b.halves[i]);
    return write_result(op, xsave, y, op->lanes, 4);
}

static bool narrow_to_bf16(const Instruction *op, uint8_t *xsave, long operands) {
    Vector low = read_operand(op, xsave, 4), high = read_register(xsave, op->vvvv), y = {0};
    for (int i = 0; i < op->lanes; i++) {
        y.halves[i] = to_bf16(low.words[i]);
        y.halves[op->lanes + i] = to_bf16(high.words[i]);
    }
    return write_result(op, xsave, y, operands * op->lanes, 2);
}

__attribute__((target("f16c"))) static bool convert_fp16(const Instruction *op, uint8_t *xsave) {
    bool widens = op->opcode == VCVTPH2PSX;
    Vector x = read_operand(op, xsave, widens ? 2 : 4), y = {0};
    for (int i = 0; i < op->lanes; i++)
        if (widens)
            y.floats[i] = _cvtsh_ss(x.halves[i]);
        else
            y.halves[i] = _cvtss_sh(x.floats[i], _MM_FROUND_TO_NEAREST_INT);
    return write_result(op, xsave, y, op->lanes, widens ? 4 : 2);
}

bool run_vector_instruction(const Instruction *op, uint8_t *xsave) {
    if (op->broadcasts && !op->has_memory) // the bit then asks for a mode of rounding
        return false;
    switch (op->opcode) {
    case VDPBF16PS:
        return add_products(op, xsave);
    case VCVTNEPS2BF16:
        return narrow_to_bf16(op, xsave, 1);
    case VCVTNE2PS2BF16:
        return narrow_to_bf16(op, xsave, 2);
    case VCVTPH2PSX:
    case VCVTPS2PHX:
        return convert_fp16(op, xsave);
    default:
        return false;
    }
}
