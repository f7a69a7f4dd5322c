/* Batch norm, a shortcut and ReLU, in two passes over memory each way.
 *
 * Images are (pixels, channels), with 8 channels or more. A shortcut may be null.
 */
#define NARROW /* it waits for memory, and with 20 channels most wide registers would straddle two cache lines */
#include "lanes.h"

typedef int32_t mask __attribute__((vector_size(32)));

enum { CHUNK = 32 }; /* pixels summed as floats, before the sum joins a double */

/* Where the register that covers channel c begins. The last one overlaps its neighbour if 8 does not divide them. */
INLINE int64_t within(int64_t c, int64_t channels) { return least(c, channels - LANES); }

/* Zero where the gate is not positive. A NaN passes, so that divergence shows. */
INLINE lanes gated(lanes value, lanes gate) { return (lanes)((mask)value & ~(gate <= 0)); }

INLINE void collect(double *totals, lanes sums, int from) {
    for (int i = from; i < LANES; i++) totals[i] += sums[i];
}

/* moments is (2, channels): the mean, then the biased variance. */
void batch_moments(const float *x, float *moments, int64_t pixels, int64_t channels) {
    /* Each chunk is centred on its first pixel, as a float sum of squares would cancel around a large mean. */
    double sums[channels], squares[channels];
    for (int64_t c = 0; c < channels; c++) sums[c] = squares[c] = 0;
    for (int64_t first = 0; first < pixels; first += CHUNK) {
        int64_t end = first + CHUNK < pixels ? first + CHUNK : pixels;
        for (int64_t next = 0; next < channels; next += LANES) {
            int64_t c = within(next, channels);
            lanes origin = AT(x + first * channels + c), sum = {0}, square = {0};
            fetch(x, end * channels + c * CHUNK, LANES * CHUNK);
            for (int64_t p = first; p < end; p++) {
                lanes offset = AT(x + p * channels + c) - origin;
                sum += offset;
                square += offset * offset;
            }
            for (int i = next - c; i < LANES; i++) {
                double total = (double)origin[i] * (end - first) + sum[i];
                sums[c + i] += total;
                squares[c + i] += square[i] + origin[i] * (total + sum[i]);
            }
        }
    }
    for (int64_t c = 0; c < channels; c++) {
        double mean = sums[c] / pixels, variance = squares[c] / pixels - mean * mean;
        moments[c] = mean;
        moments[channels + c] = variance < 0 ? 0 : variance;
    }
}

void normalize(const float *x, const float *shortcut, const float *mean, const float *scale, const float *bias,
               float *y, int64_t pixels, int64_t channels) {
    for (int64_t at = 0; at < pixels * channels; at += channels)
        for (int64_t next = 0; next < channels; next += LANES) {
            int64_t c = within(next, channels);
            lanes value = (AT(x + at + c) - AT(mean + c)) * AT(scale + c) + AT(bias + c);
            if (shortcut) value += AT(shortcut + at + c);
            AT(y + at + c) = gated(value, value);
        }
}

/* The gradients of normalize, where mean and inverse_sd are the batch's own. `passed` gets the shortcut's, and
 * may be x_gradient. */
void normalize_gradients(const float *x, const float *y, const float *y_gradient, const float *mean,
                         const float *inverse_sd, const float *weight, float *x_gradient, float *passed,
                         float *weight_gradient, float *bias_gradient, int64_t pixels, int64_t channels) {
    double sums[channels], products[channels];
    for (int64_t c = 0; c < channels; c++) sums[c] = products[c] = 0;
    for (int64_t first = 0; first < pixels; first += CHUNK) {
        int64_t end = first + CHUNK < pixels ? first + CHUNK : pixels;
        for (int64_t next = 0; next < channels; next += LANES) {
            int64_t c = within(next, channels);
            lanes centre = AT(mean + c), sum = {0}, product = {0};
            const float *streams[] = {x, y, y_gradient, passed};
            for (int i = 0; i < 4; i++) fetch(streams[i], end * channels + c * CHUNK, LANES * CHUNK);
            for (int64_t at = first * channels + c; at < end * channels; at += channels) {
                lanes gradient = AT(passed + at) = gated(AT(y_gradient + at), AT(y + at));
                sum += gradient;
                product += gradient * (AT(x + at) - centre);
            }
            collect(sums + c, sum, next - c);
            collect(products + c, product, next - c);
        }
    }
    float level[channels], slope[channels], scale[channels];
    for (int64_t c = 0; c < channels; c++) {
        bias_gradient[c] = sums[c];
        weight_gradient[c] = products[c] * inverse_sd[c];
        level[c] = sums[c] / pixels;
        slope[c] = products[c] * inverse_sd[c] * inverse_sd[c] / pixels;
        scale[c] = weight[c] * inverse_sd[c];
    }
    for (int64_t at = 0; at < pixels * channels; at += channels) {
#define CORRECTED(c) \
    ((AT(passed + at + c) - AT(level + c) - (AT(x + at + c) - AT(mean + c)) * AT(slope + c)) * AT(scale + c))
        lanes last = CORRECTED(channels - LANES); /* before its neighbour's result can overwrite its input */
        for (int64_t c = 0; c + LANES < channels; c += LANES) AT(x_gradient + at + c) = CORRECTED(c);
        AT(x_gradient + at + channels - LANES) = last;
    }
}
