/* What the kernels share. */
#include <stdint.h>

/* One AVX2 register, at any address. */
typedef float lanes __attribute__((vector_size(32), aligned(4), may_alias));
enum { LANES = 8, LINE = 16 }; /* floats in a register, and in a cache line */

#define AT(address) (*(lanes *)(address))
#define INLINE static inline __attribute__((always_inline))

/* Where the register that covers channel c begins. The last one overlaps its neighbour if 8 does not divide them. */
INLINE int64_t within(int64_t c, int64_t channels) { return c + LANES <= channels ? c : channels - LANES; }

/* A hint to the cache, which may point past the end of `values`. */
INLINE void fetch(const float *values, int64_t start, int64_t count) {
    for (int64_t at = start; at < start + count; at += LINE)
        __builtin_prefetch((const void *)((uintptr_t)values + at * sizeof(float)), 0, 2);
}
