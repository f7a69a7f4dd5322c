/* One register of floats, in AVX-512 or in AVX2. `left` counts the floats that remain, which may be fewer. */
#include <immintrin.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define WHOLE(left) (__builtin_constant_p(left) && left >= LANES)

enum { LINE = 16 }; /* floats in a cache line */

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

#if defined(__AVX512F__) && !defined(NARROW)
enum { LANES = 16 };
typedef __m512 lanes;
typedef __m512i offsets;

INLINE __mmask16 used(int64_t left) { return (1u << least(left, LANES)) - 1; }
INLINE lanes load(const float *from, int64_t left) {
    return WHOLE(left) ? _mm512_loadu_ps(from) : _mm512_maskz_loadu_ps(used(left), from);
}
INLINE void store(float *to, int64_t left, lanes value) { _mm512_mask_storeu_ps(to, used(left), value); }
INLINE lanes root(lanes value) { return _mm512_sqrt_ps(value); }
INLINE lanes gather(const float *from, offsets places, int64_t left) {
    return _mm512_mask_i32gather_ps((lanes){0}, used(left), places, from, sizeof(float));
}
INLINE __m256 narrowed(lanes value) { return _mm512_castps512_ps256(value) + _mm512_extractf32x8_ps(value, 1); }
#else
enum { LANES = 8 };
typedef __m256 lanes;
typedef __m256i offsets;

INLINE __m256i used(int64_t left) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(least(left, LANES)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
INLINE lanes load(const float *from, int64_t left) {
    return WHOLE(left) ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, used(left));
}
INLINE void store(float *to, int64_t left, lanes value) {
    left < LANES ? _mm256_maskstore_ps(to, used(left), value) : _mm256_storeu_ps(to, value);
}
INLINE lanes root(lanes value) { return _mm256_sqrt_ps(value); }
INLINE lanes gather(const float *from, offsets places, int64_t left) {
    return _mm256_mask_i32gather_ps((lanes){0}, from, places, (lanes)used(left), sizeof(float));
}
INLINE __m256 narrowed(lanes value) { return value; }
#endif

/* A whole register, at any address. */
typedef float unaligned __attribute__((vector_size(sizeof(lanes)), aligned(4), may_alias));
#define AT(address) (*(unaligned *)(address))

/* A hint to the cache, which may point past the end of `values`. */
INLINE void fetch(const float *values, int64_t start, int64_t count) {
    for (int64_t at = start; at < start + count; at += LINE)
        __builtin_prefetch((const void *)((uintptr_t)values + at * sizeof(float)), 0, 2);
}

/* In product.c. */
void multiply(int64_t rows, int64_t columns, int64_t depth, const float *a, int64_t a_row, int64_t a_step,
              const float *b, int64_t b_row, float *out, int64_t out_row, int accumulate);
void linear(const float *x, const float *weight, const float *bias, float *y, int64_t examples, int64_t inputs,
            int64_t outputs);
