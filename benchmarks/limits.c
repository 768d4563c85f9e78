// Prints what the machine can do with OMP_NUM_THREADS threads: fp32 operations, and bytes read from
// memory, each per second. It is compiled for the CPU at hand.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
enum { VECTOR_SIZE = 64 };
#elif defined(__AVX__)
enum { VECTOR_SIZE = 32 };
#else
enum { VECTOR_SIZE = 16 };
#endif
typedef float Vector __attribute__((vector_size(VECTOR_SIZE)));

enum { CHAINS = 12, STEPS = 1 << 22, STREAMS = 4, MEMORY_SIZE = 1 << 29, TRIES = 20 };

static volatile float sink;

static double multiply(void) {
    double start = omp_get_wtime();
#pragma omp parallel
    {
        Vector factor = (Vector){0} + sink, sums[CHAINS];
        for (int i = 0; i < CHAINS; i++)
            sums[i] = factor + (float)i;
        for (int step = 0; step < STEPS; step++)
#pragma GCC unroll 12
            for (int i = 0; i < CHAINS; i++)
                sums[i] = sums[i] * factor + factor;
        for (int i = 0; i < CHAINS; i++)
            sink = sums[i][0] * sums[i][1] * 0;
    }
    double operations = 2.0 * omp_get_max_threads() * STEPS * CHAINS * VECTOR_SIZE / sizeof(float);
    return operations / (omp_get_wtime() - start);
}

// A core fetches faster from several places at once.
static double read_through(const Vector *memory) {
    const size_t length = MEMORY_SIZE / sizeof *memory / STREAMS;
    double start = omp_get_wtime();
#pragma omp parallel
    {
        Vector sums[STREAMS] = {0};
#pragma omp for
        for (size_t i = 0; i < length; i++)
            for (size_t k = 0; k < STREAMS; k++)
                sums[k] += memory[k * length + i];
        for (size_t k = 0; k < STREAMS; k++)
            sink = sums[k][0] * sums[k][1];
    }
    return MEMORY_SIZE / (omp_get_wtime() - start);
}

int main(void) {
    Vector *memory = aligned_alloc(VECTOR_SIZE, MEMORY_SIZE);
    if (!memory)
        return 1;
    memset(memory, 0x3c, MEMORY_SIZE);
    double operations = 0, bytes = 0;
    for (int i = 0; i < TRIES; i++) {
        double rate = multiply();
        operations = rate > operations ? rate : operations;
        rate = read_through(memory);
        bytes = rate > bytes ? rate : bytes;
    }
    printf("%.0f %.0f\n", operations, bytes);
    free(memory);
    return 0;
}
