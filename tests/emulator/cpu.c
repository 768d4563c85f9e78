// What the process learns about its CPU, and the traps that bring it here.
#include <asm/prctl.h>
#include <cpuid.h>
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "emulator.h"

enum { GET_SUPPORTED = 0x1021, GET_PERMITTED, REQUEST_PERMISSION }; // older headers lack them
enum { AVX512_STATE = 0xe7, TILE_CONFIG_STATE = 1 << 17, TILE_DATA_STATE = 1 << 18 };
enum { FEATURES_LEAF = 7, PALETTE_LEAF = 0x1d, MULTIPLIER_LEAF = 0x1e };

static bool has_amx, refuses_tiles;
static atomic_bool is_permitted;
static unsigned last_real_leaf;

void die(const char *reason) {
    dprintf(STDERR_FILENO, "emulator: %s\n", reason);
    abort();
}

bool may_use_tiles(void) {
    return is_permitted;
}

static long call_linux(long number, const long a[6]) {
    register long r10 __asm__("r10") = a[3], r8 __asm__("r8") = a[4], r9 __asm__("r9") = a[5];
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a[0]), "S"(a[1]), "d"(a[2]), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

static long answer_about_tiles(long question, long *states) {
    if (question == REQUEST_PERMISSION) {
        is_permitted = !refuses_tiles;
        return is_permitted ? 0 : -ENOSPC;
    }
    bool has_data = question == GET_SUPPORTED || is_permitted;
    *states = AVX512_STATE | TILE_CONFIG_STATE | (has_data ? TILE_DATA_STATE : 0);
    return 0;
}

// It takes the place of libc's, through which oneDNN asks for the permission.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's is reserved
__attribute__((visibility("default"))) long syscall(long number, ...) {
    long a[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++)
        a[i] = va_arg(list, long);
    va_end(list);
    bool is_ours =
        has_amx && number == SYS_arch_prctl && a[0] >= GET_SUPPORTED && a[0] <= REQUEST_PERMISSION;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    long result = is_ours ? answer_about_tiles(a[0], (long *)a[1]) : call_linux(number, a);
    if (result >= 0 || result < -4095)
        return result;
    errno = (int)-result;
    return -1;
}

// It holds for this thread, and for those that it starts.
static bool trap_cpuid(bool traps) {
    return call_linux(SYS_arch_prctl, (long[6]){ARCH_SET_CPUID, !traps}) == 0;
}

typedef struct {
    unsigned a, b, c, d;
} Leaf;

static Leaf emulated_leaf(unsigned leaf, unsigned subleaf) {
    if (leaf == FEATURES_LEAF && subleaf == 1)
        return (Leaf){has_amx ? 0x30 : 0x20}; // AVX512-BF16, and with AMX also AVX-VNNI
    if (has_amx && leaf == PALETTE_LEAF)      // one palette: 8 tiles, with 16 rows of 64 bytes
        return subleaf ? (Leaf){1024 << 16 | 8192, 8 << 16 | 64, 16} : (Leaf){1};
    if (has_amx && leaf == MULTIPLIER_LEAF && subleaf == 0)
        return (Leaf){.b = 64 << 8 | 16};
    Leaf answer = {0};
    if (leaf > last_real_leaf && leaf <= MULTIPLIER_LEAF)
        return answer;
    trap_cpuid(false);
    __cpuid_count(leaf, subleaf, answer.a, answer.b, answer.c, answer.d);
    trap_cpuid(true);
    if (leaf == 0 && answer.a < MULTIPLIER_LEAF)
        answer.a = MULTIPLIER_LEAF;
    if (leaf == FEATURES_LEAF && subleaf == 0) {
        answer.a = 1;                        // the last subleaf
        answer.d |= has_amx ? 0xf << 22 : 0; // AMX-BF16, AVX512-FP16, AMX-TILE, AMX-INT8
    }
    return answer;
}

static const uint8_t *next_code(const greg_t *registers) {
    return (const uint8_t *)registers[REG_RIP]; // NOLINT(performance-no-int-to-ptr)
}

static void on_fault(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || memcmp(next_code(registers), "\x0f\xa2", 2) != 0) {
        signal(number, SIG_DFL); // it is no CPUID, so let it fault again
        return;
    }
    Leaf answer = emulated_leaf(registers[REG_RAX], registers[REG_RCX]);
    registers[REG_RAX] = answer.a;
    registers[REG_RBX] = answer.b;
    registers[REG_RCX] = answer.c;
    registers[REG_RDX] = answer.d;
    registers[REG_RIP] += 2;
}

// A signal costs more than an instruction, so it goes on for as long as it knows the next one.
static void on_illegal_instruction(int number, siginfo_t *info, void *context) {
    (void)number;
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    Instruction op;
    while (decode(next_code(machine->gregs), machine->gregs, &op) &&
           (run_tile_instruction(&op) || run_vector_instruction(&op, (uint8_t *)machine->fpregs)))
        machine->gregs[REG_RIP] = (greg_t)op.end;
    if (next_code(machine->gregs) != info->si_addr)
        return;
    for (int i = 0; i < 6; i++)
        dprintf(STDERR_FILENO, "%02x ", next_code(machine->gregs)[i]);
    die("unknown instruction");
}

__attribute__((constructor)) static void start(void) {
    const char *cpu = getenv("EMULATED_CPU");
    has_amx = !cpu || strcmp(cpu, "avx512_bf16") != 0;
    refuses_tiles = cpu && strcmp(cpu, "amx_refused") == 0;
    if (cpu && has_amx && !refuses_tiles && strcmp(cpu, "amx") != 0)
        die("EMULATED_CPU is not amx, amx_refused or avx512_bf16");
    last_real_leaf = __get_cpuid_max(0, NULL);
    find_vector_registers();
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    action.sa_sigaction = on_illegal_instruction;
    sigaction(SIGILL, &action, NULL);
    if (!trap_cpuid(true))
        die("this CPU cannot trap CPUID");
}
