// With LD_PRELOAD, this module lets oneDNN's AMX and AVX512-BF16 kernels run on a CPU with plain
// AVX-512. EMULATED_CPU says what the process then sees:
//   amx          Sapphire Rapids: AMX, AVX512-BF16 and AVX512-FP16. This is the default.
//   amx_refused  the same, under a Linux that refuses the permission to use tiles
//   avx512_bf16  AVX512-BF16 alone
// It has only the instructions that ampc's use of oneDNN meets. Any other ends the process.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

// An opcode with its escape (VEX or EVEX), its map, and the prefix that those imply.
#define OPCODE(escape, map, prefix, byte) ((escape) << 16 | (map) << 12 | (prefix) << 8 | (byte))
enum { VEX = 0xc4, EVEX = 0x62 };
enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };
enum {
    LDTILECFG = OPCODE(VEX, 2, NO_PREFIX, 0x49), // TILERELEASE, if it has no memory operand
    STTILECFG = OPCODE(VEX, 2, PREFIX_66, 0x49),
    TILEZERO = OPCODE(VEX, 2, PREFIX_F2, 0x49),
    TILELOADD = OPCODE(VEX, 2, PREFIX_F2, 0x4b),
    TILELOADDT1 = OPCODE(VEX, 2, PREFIX_66, 0x4b),
    TILESTORED = OPCODE(VEX, 2, PREFIX_F3, 0x4b),
    TDPBF16PS = OPCODE(VEX, 2, PREFIX_F3, 0x5c),
    VDPBF16PS = OPCODE(EVEX, 2, PREFIX_F3, 0x52),
    VCVTNEPS2BF16 = OPCODE(EVEX, 2, PREFIX_F3, 0x72),
    VCVTNE2PS2BF16 = OPCODE(EVEX, 2, PREFIX_F2, 0x72),
    VCVTPH2PSX = OPCODE(EVEX, 6, PREFIX_66, 0x13),
    VCVTPS2PHX = OPCODE(EVEX, 5, PREFIX_66, 0x1d),
};

typedef struct {
    int opcode;
    int reg, vvvv, rm; // the registers, by the names of their fields in Intel's manual
    int lanes, mask;   // of 32 bits; the mask's register, or 0
    bool zeroes, broadcasts, has_memory;
    uint8_t *base; // with the displacement
    int64_t index; // scaled; for a tile it is the stride
    const uint8_t *end;
} Instruction;

// False unless the code starts with a three-byte VEX or an EVEX prefix.
bool decode(const uint8_t *code, const greg_t *registers, Instruction *op);

// Each is false if the instruction is not one of its own.
bool run_tile_instruction(const Instruction *op);
bool run_vector_instruction(const Instruction *op, uint8_t *xsave);

void find_vector_registers(void);
bool may_use_tiles(void);
_Noreturn void die(const char *reason);

// Like the instructions, it takes a subnormal number for zero.
static inline float from_bf16(uint16_t half) {
    uint32_t bits = (uint32_t)(half & 0x7f80 ? half : half & 0x8000) << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
