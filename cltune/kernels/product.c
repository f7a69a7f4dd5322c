/* Matrix products that copy neither operand, which at these sizes would take as long as the product. */
#include "lanes.h"

/* A piece of the result is ROWS × WIDE sums, which with their operands fill the registers. */
enum { ROWS = LANES == 16 ? 6 : 4, WIDE = LANES == 16 ? 4 : 3 };
enum { DEPTH = 128, EXAMPLES = 48 }; /* as much as is worked on at a time, to stay in cache */

INLINE void piece(int wide, int64_t rows, int64_t last, int64_t depth, const float *a, int64_t a_row, int64_t a_step,
                  const float *b, int64_t b_row, float *out, int64_t out_row, int accumulate) {
    lanes sums[ROWS][WIDE];
    const float *own[ROWS]; /* rows past the end repeat the last, and are not stored */
    for (int r = 0; r < ROWS; r++) {
        own[r] = a + least(r, rows - 1) * a_row;
        for (int w = 0; w < wide; w++) sums[r][w] = (lanes){0};
    }
    for (int64_t d = 0; d < depth; d++, b += b_row) {
        lanes line[WIDE];
        for (int w = 0; w < wide; w++) line[w] = w < wide - 1 ? load(b + w * LANES, LANES) : load(b + w * LANES, last);
        for (int r = 0; r < ROWS; r++)
            for (int w = 0; w < wide; w++) sums[r][w] += own[r][d * a_step] * line[w];
    }
#pragma GCC unroll 6
    for (int r = 0; r < ROWS; r++)
#pragma GCC unroll 4
        for (int w = 0; w < wide; w++) {
            float *target = out + r * out_row + w * LANES;
            int64_t left = w < wide - 1 ? LANES : last;
            if (r < rows && accumulate) sums[r][w] += load(target, left);
            if (r < rows) store(target, left, sums[r][w]);
        }
}

/* out = a b, or out += a b. The entry (r, d) of a is at r * a_row + d * a_step. */
void multiply(int64_t rows, int64_t columns, int64_t depth, const float *a, int64_t a_row, int64_t a_step,
              const float *b, int64_t b_row, float *out, int64_t out_row, int accumulate) {
    for (int64_t d = 0; d < depth; d += DEPTH)
        for (int64_t c = 0, wide; c < columns; c += wide * LANES) {
            int64_t registers = (columns - c + LANES - 1) / LANES;
            wide = registers == WIDE + 1 ? WIDE - 1 : least(registers, WIDE); /* one alone would be slow */
            for (int64_t r = 0; r < rows; r += ROWS) {
#define PIECE(n)                                                                                                   \
    if (n <= WIDE && wide == n)                                                                                    \
    piece(least(n, WIDE), rows - r, columns - c - (n - 1) * LANES, least(depth - d, DEPTH), a + r * a_row + d * a_step, \
          a_row, a_step, b + d * b_row + c, b_row, out + r * out_row + c, out_row, accumulate || d)
                PIECE(1); PIECE(2); PIECE(3); PIECE(4);
            }
        }
}

enum { DOTS = LANES == 16 ? 6 : 3 }; /* examples in a piece of linear's result, which has four outputs */

INLINE void add_dots(lanes sums[DOTS][4], const float *x[DOTS], const float *weights[4], int64_t at, int64_t left) {
    lanes line[4];
    for (int o = 0; o < 4; o++) line[o] = load(weights[o] + at, left);
    for (int e = 0; e < DOTS; e++) {
        lanes value = load(x[e] + at, left);
        for (int o = 0; o < 4; o++) sums[e][o] += value * line[o];
    }
}

INLINE __m128 totals(const lanes sums[4]) {
    __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(narrowed(sums[0]), narrowed(sums[1])),
                                   _mm256_hadd_ps(narrowed(sums[2]), narrowed(sums[3])));
    return _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
}

/* y = x weight' + bias. The bias may be null. */
void linear(const float *x, const float *weight, const float *bias, float *y, int64_t examples, int64_t inputs,
            int64_t outputs) {
    for (int64_t start = 0; start < examples; start += EXAMPLES)
        for (int64_t o = 0; o < outputs; o += 4) {
            const float *weights[4], *rows[DOTS];
            __m128 offset = {0};
            for (int i = 0; i < 4; i++) {
                weights[i] = weight + least(o + i, outputs - 1) * inputs;
                if (bias) offset[i] = bias[least(o + i, outputs - 1)];
            }
            for (int64_t e = start; e < least(start + EXAMPLES, examples); e += DOTS) {
                lanes sums[DOTS][4];
                for (int i = 0; i < DOTS; i++) {
                    rows[i] = x + least(e + i, examples - 1) * inputs;
                    for (int k = 0; k < 4; k++) sums[i][k] = (lanes){0};
                }
                int64_t at = 0;
                for (; at + LANES <= inputs; at += LANES) add_dots(sums, rows, weights, at, LANES);
                if (at < inputs) add_dots(sums, rows, weights, at, inputs - at);
#pragma GCC unroll 6
                for (int i = 0; i < DOTS; i++) {
                    __m128 found = totals(sums[i]) + offset;
                    float *target = y + least(e + i, examples - 1) * outputs + o;
                    if (o + 4 <= outputs) _mm_storeu_ps(target, found);
                    else for (int k = 0; o + k < outputs; k++) target[k] = found[k];
                }
            }
        }
}

/* The gradients of linear. Those that are null are left out. */
void linear_gradients(const float *x, const float *weight, const float *y_gradient, float *x_gradient,
                      float *weight_gradient, float *bias_gradient, int64_t examples, int64_t inputs, int64_t outputs) {
    const float one = 1;
    if (weight_gradient)
        multiply(outputs, inputs, examples, y_gradient, 1, outputs, x, inputs, weight_gradient, inputs, 0);
    if (bias_gradient) multiply(1, outputs, examples, &one, 0, 0, y_gradient, outputs, bias_gradient, 0, 0);
    for (int64_t e = 0; x_gradient && e < examples; e += 4 * EXAMPLES)
        multiply(least(examples - e, 4 * EXAMPLES), inputs, outputs, y_gradient + e * outputs, outputs, 1, weight, inputs,
                 x_gradient + e * inputs, inputs, 0);
}
