// AMX. Where the hardware would fault, so does this, since that is how a misuse would show.
#include "emulator.h"

typedef struct {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} Config;

typedef union {
    float floats[16][16];
    uint16_t pairs[16][16][2];
} Tile;

// In any other model, a thread's first access may allocate, which a signal's handler must not.
static _Thread_local __attribute__((tls_model("initial-exec"))) Config config;
static _Thread_local __attribute__((tls_model("initial-exec"))) Tile tiles[8];

static Tile *tile(int number) {
    if (!may_use_tiles())
        die("a tile is used without Linux's permission");
    if (!config.palette || !config.rows[number])
        die("a tile is used that this thread has not configured");
    return &tiles[number];
}

__attribute__((target("avx512f"))) static void multiply(int c, int a, int b) {
    Tile *sums = tile(c);
    const Tile *left = tile(a), *right = tile(b);
    if (config.rows[c] != config.rows[a] || config.row_bytes[c] != config.row_bytes[b] ||
        config.row_bytes[a] != 4 * config.rows[b])
        die("the shapes of a product's tiles do not fit");
    for (int k = 0; k < config.rows[b]; k++) {
        float even[16], odd[16];
        for (int j = 0; j < 16; j++) {
            even[j] = from_bf16(right->pairs[k][j][0]);
            odd[j] = from_bf16(right->pairs[k][j][1]);
        }
        for (int i = 0; i < config.rows[c]; i++) {
            float x = from_bf16(left->pairs[i][k][0]), y = from_bf16(left->pairs[i][k][1]);
            for (int j = 0; j < 16; j++)
                sums->floats[i][j] += x * even[j] + y * odd[j];
        }
    }
}

bool run_tile_instruction(const Instruction *op) {
    switch (op->opcode) {
    case LDTILECFG:
        memset(tiles, 0, sizeof tiles);
        memcpy(&config, op->has_memory ? op->base + op->index : (void *)&(Config){0},
               sizeof config);
        return true;
    case STTILECFG:
        memcpy(op->base + op->index, &config, sizeof config);
        return true;
    case TILEZERO:
        *tile(op->reg) = (Tile){0};
        return true;
    case TILELOADD:
    case TILELOADDT1:
        *tile(op->reg) = (Tile){0};
        for (int i = 0; i < config.rows[op->reg]; i++)
            memcpy(tiles[op->reg].floats[i], op->base + i * op->index, config.row_bytes[op->reg]);
        return true;
    case TILESTORED: {
        const Tile *source = tile(op->reg);
        for (int i = 0; i < config.rows[op->reg]; i++)
            memcpy(op->base + i * op->index, source->floats[i], config.row_bytes[op->reg]);
        return true;
    }
    case TDPBF16PS:
        multiply(op->reg, op->rm, op->vvvv);
        return true;
    default:
        return false;
    }
}
