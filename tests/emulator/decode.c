// VEX and EVEX encodings, as in chapter 2 of volume 2 of Intel's manual.
#include "emulator.h"

static const int BY_NUMBER[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                REG_R12, REG_R13, REG_R14, REG_R15};

static int bits(int byte, int first, int count) {
    return byte >> first & ((1 << count) - 1);
}

// EVEX counts a displacement of one byte in memory operands.
static int displacement_unit(const Instruction *op) {
    if (op->opcode >> 16 == VEX)
        return 1;
    int element = op->opcode == VCVTPH2PSX ? 2 : 4;
    return op->broadcasts ? element : element * op->lanes;
}

// Reads what follows the ModRM byte. X and B extend the numbers of the index and of the base.
static void decode_address(Instruction *op, int mod, int x, int b, const greg_t *registers) {
    int base = op->rm & 7;
    bool has_sib = base == 4;
    if (has_sib) {
        int sib = *op->end++, index = x << 3 | bits(sib, 3, 3);
        op->index = index == 4 ? 0 : registers[BY_NUMBER[index]] * (1 << bits(sib, 6, 2));
        base = bits(sib, 0, 3);
    }
    bool has_base = mod != 0 || base != 5;
    int64_t address = has_base ? registers[BY_NUMBER[b << 3 | base]] : 0;
    if (mod == 1) {
        address += (int64_t)(int8_t)*op->end++ * displacement_unit(op);
    } else if (mod == 2 || !has_base) {
        int32_t displacement;
        memcpy(&displacement, op->end, sizeof displacement);
        op->end += sizeof displacement;
        address += displacement + (has_base || has_sib ? 0 : (int64_t)op->end);
    }
    op->base = (uint8_t *)address; // NOLINT(performance-no-int-to-ptr)
}

bool decode(const uint8_t *code, const greg_t *registers, Instruction *op) {
    if (code[0] != VEX && code[0] != EVEX)
        return false;
    bool is_evex = code[0] == EVEX;
    const uint8_t *opcode = code + (is_evex ? 4 : 3);
    // The prefixes hold the registers' bits inverted.
    int r = bits(~code[1], 7, 1), x = bits(~code[1], 6, 1), b = bits(~code[1], 5, 1);
    int modrm = opcode[1], mod = bits(modrm, 6, 2);
    *op = (Instruction){
        .opcode = OPCODE(code[0], bits(code[1], 0, 3), bits(code[2], 0, 2), *opcode),
        .reg = r << 3 | bits(modrm, 3, 3),
        .vvvv = bits(~code[2], 3, 4),
        .rm = b << 3 | bits(modrm, 0, 3),
        .has_memory = mod != 3,
        .end = opcode + 2,
    };
    if (is_evex) {
        op->reg |= bits(~code[1], 4, 1) << 4;
        op->vvvv |= bits(~code[3], 3, 1) << 4;
        op->rm |= x << 4;
        op->mask = bits(code[3], 0, 3);
        op->broadcasts = bits(code[3], 4, 1);
        op->lanes = 4 << bits(code[3], 5, 2);
        op->zeroes = bits(code[3], 7, 1);
    }
    if (op->has_memory)
        decode_address(op, mod, x, b, registers);
    return true;
}
