/* Runs the instructions of program.py, all of them for one run before the next, so that a run stays in cache. */
#include <math.h>

#include "lanes.h"

enum { COPY, ADD, MULTIPLY, DIVIDE, ADD_PRODUCT, LERP, ROOT, UNLESS_NEGATIVE, PRODUCT, DOTS,
       SUM, LOG_SOFTMAX, LOG_SOFTMAX_GRADIENT };
enum { OPERANDS = 4, STRETCH = 256, FLUSH_TINY_NUMBERS = 0x8040 };

typedef struct { float *start; int64_t run, block, row, column; } Operand; /* with its strides */
typedef struct {
    int64_t operation, blocks, rows, columns, depth;
    double factor;
    Operand operands[OPERANDS]; /* the result first */
} Instruction;
typedef int32_t whole __attribute__((vector_size(sizeof(lanes))));

INLINE lanes all(float value) { return value - (lanes){0}; }
INLINE lanes unless(whole dropped, lanes value) { return (lanes)(~dropped & (whole)value); }
INLINE whole places(void) {
    whole found;
    for (int at = 0; at < LANES; at++) found[at] = at;
    return found;
}
INLINE lanes only_first(int64_t count, lanes value) { return unless(places() >= (int32_t)least(count, LANES), value); }
INLINE float total(lanes value) {
    __m256 halves = narrowed(value);
    __m128 sums = _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* For x up to 0, as 2^n exp(rest), by Taylor's series. NaN stays NaN. */
INLINE lanes exponential(lanes x) {
    const float rounder = 12582912; /* a sum with it has no fraction, and n in its last bits */
    lanes rounded = x * 1.44269504f + rounder, n = rounded - rounder;
    lanes rest = x - n * 0.693359375f + n * 2.12194440e-4f, series = all(1.0f / 5040);
    const float terms[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    for (int at = 0; at < 7; at++) series = series * rest + terms[at];
    return unless(x < -87, series * (lanes)((((whole)rounded + 127) & 255) << 23));
}

INLINE lanes apply(int operation, lanes a, lanes b, lanes c, float factor) {
    switch (operation) {
    case ADD: return a + factor * b;
    case MULTIPLY: return a * b;
    case DIVIDE: return a / b;
    case ADD_PRODUCT: return a + factor * b * c;
    case LERP: return factor < 0.5f ? a + factor * (b - a) : b - (1 - factor) * (b - a);
    case ROOT: return root(a);
    case UNLESS_NEGATIVE: return unless(b <= 0, a);
    default: return a;
    }
}

INLINE void each_value(int operation, int inputs, const Instruction *i, float *at[OPERANDS]) {
    _Alignas(lanes) float gathered[OPERANDS][STRETCH], factor = i->factor;
    for (int64_t row = 0; row < i->rows; row++)
        for (int64_t first = 0; first < i->columns; first += STRETCH) {
            int64_t count = least(STRETCH, i->columns - first), moves[OPERANDS], done = 0;
            float *out = at[0] + row * i->operands[0].row + first;
            const float *from[OPERANDS];
            for (int o = 1; o <= inputs; o++) {
                int64_t stride = i->operands[o].column;
                const float *own = at[o] + row * i->operands[o].row + first * stride;
                if (!stride) AT(gathered[o]) = all(*own);
                for (int64_t n = 0; stride > 1 && n < count; n += LANES)
                    AT(gathered[o] + n) = gather(own + n * stride, (offsets)(places() * (int32_t)stride), count - n);
                from[o] = stride == 1 ? own : gathered[o], moves[o] = stride != 0;
            }
#define INPUT(o, left) (o <= inputs ? load(from[o] + done * moves[o], left) : (lanes){0})
#define RESULT(left) apply(operation, INPUT(1, left), INPUT(2, left), INPUT(3, left), factor)
            for (; done + LANES <= count; done += LANES) AT(out + done) = RESULT(LANES);
            if (done < count) store(out + done, count - done, RESULT(count - done));
        }
}

/* Adds up `depth` rows. With one column they may also lie side by side. */
static void sum(const Instruction *i, float *out, const float *values) {
    int64_t step = i->operands[1].row;
    lanes sums = {0};
    if (i->columns == 1 && step == 1) {
        for (int64_t d = 0; d < i->depth; d += LANES) sums += load(values + d, i->depth - d);
        *out = total(sums) / (float)i->factor;
    } else
        for (int64_t c = 0; c < i->columns; c += LANES, sums = (lanes){0}) {
            for (int64_t d = 0; d < i->depth; d++) sums += load(values + d * step + c, i->columns - c);
            store(out + c, i->columns - c, sums / (float)i->factor);
        }
}

static void log_softmax(int64_t count, float *out, const float *x) {
    float top = x[0];
    lanes sums = {0};
    for (int64_t c = 1; c < count; c++) top = x[c] > top ? x[c] : top;
    for (int64_t c = 0; c < count; c += LANES) sums += only_first(count - c, exponential(load(x + c, count - c) - top));
    float logarithm = logf(total(sums));
    for (int64_t c = 0; c < count; c += LANES) store(out + c, count - c, load(x + c, count - c) - top - logarithm);
}

static void log_softmax_gradient(int64_t count, float *out, const float *gradient, const float *result) {
    lanes sums = {0};
    for (int64_t c = 0; c < count; c += LANES) sums += load(gradient + c, count - c);
    for (int64_t c = 0, left = count; c < count; c += LANES, left -= LANES)
        store(out + c, left, load(gradient + c, left) - exponential(load(result + c, left)) * total(sums));
}

static void one_block(const Instruction *i, float *at[OPERANDS]) {
    const Operand *o = i->operands;
    switch (i->operation) {
#define EACH(operation, inputs) case operation: each_value(operation, inputs, i, at); break
        EACH(COPY, 1); EACH(ADD, 2); EACH(MULTIPLY, 2); EACH(DIVIDE, 2); EACH(ADD_PRODUCT, 3);
        EACH(LERP, 2); EACH(ROOT, 1); EACH(UNLESS_NEGATIVE, 2);
    case PRODUCT:
        multiply(i->rows, i->columns, i->depth, at[1], o[1].row, o[1].column, at[2], o[2].row, at[0], o[0].row, 0);
        break;
    case DOTS: linear(at[1], at[2], 0, at[0], i->rows, i->depth, i->columns); break;
    case SUM: sum(i, at[0], at[1]); break;
    case LOG_SOFTMAX:
        for (int64_t r = 0; r < i->rows; r++) log_softmax(i->columns, at[0] + r * o[0].row, at[1] + r * o[1].row);
        break;
    case LOG_SOFTMAX_GRADIENT:
        for (int64_t r = 0; r < i->rows; r++)
            log_softmax_gradient(i->columns, at[0] + r * o[0].row, at[1] + r * o[1].row, at[2] + r * o[2].row);
    }
}

void run_program(const Instruction *program, int64_t count, int64_t runs) {
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | FLUSH_TINY_NUMBERS); /* those under 1e-38 are many times slower, and Adam makes them */
    for (int64_t run = 0; run < runs; run++)
        for (const Instruction *i = program; i < program + count; i++)
            for (int64_t block = 0; block < i->blocks; block++) {
                float *at[OPERANDS];
                for (int o = 0; o < OPERANDS; o++)
                    at[o] = i->operands[o].start + run * i->operands[o].run + block * i->operands[o].block;
                one_block(i, at);
            }
    _mm_setcsr(mode);
}
