#include "runtime/isa.h"

#include "runtime/dnnl/kernels.h"

bool isa_has_kernels_for(DType half) {
    Arena *arena = scratch_arena();
    bool has_kernels = matmul_name(arena, engine_new(arena), half);
    arena_free(arena);
    return has_kernels;
}

#ifdef __x86_64__
static bool has(dnnl_cpu_isa_t isa) {
    return (dnnl_get_effective_cpu_isa() & isa) == isa;
}

Isa isa_in_use(void) {
    return has(dnnl_cpu_isa_avx512_core) ? ISA_AVX512
           : has(dnnl_cpu_isa_avx2)      ? ISA_AVX2
                                         : ISA_SSE2;
}

// Intel's AVX512-BF16 multiplies half as fast as its fp32 does, and AMD's twice as fast.
bool isa_has_fast_bf16(void) {
    return has(dnnl_cpu_isa_avx512_core_amx) ||
           (has(dnnl_cpu_isa_avx512_core_bf16) && __builtin_cpu_is("amd"));
}
#else
#include <asm/hwcap.h>
#include <sys/auxv.h>

Isa isa_in_use(void) {
    return ISA_NEON;
}

bool isa_has_fast_bf16(void) {
    return (getauxval(AT_HWCAP2) & HWCAP2_BF16) && isa_has_kernels_for(DTYPE_BF16);
}
#endif
