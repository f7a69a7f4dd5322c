/* 3x3 convolution with stride 1 and padding 1, by Winograd's F(4x4, 3x3) (Lavin and Gray 2016).
 *
 * A 4x4 tile of the output needs a 6x6 patch of the input. In the transformed domain each of the 36
 * positions is one matrix product over channels, a quarter of the direct method's multiplications.
 * Images are (batch, height, width, channels), with sides divisible by 4 and channels by 16.
 */
#include "lanes.h"

/* BLOCK tiles are transformed at a time, to stay in cache. Their products are made in PARTS pieces. */
enum { POSITIONS = 36, BLOCK = 24, PARTS = 4 * POSITIONS };

/* Floats between two positions of a block. The extra cache line spreads them over the cache's sets. */
static int64_t plane(int64_t channels) { return BLOCK * channels + LINE; }

int64_t scratch_floats(int64_t inputs, int64_t outputs) {
    return POSITIONS * (plane(inputs) + plane(outputs)) + 6 * inputs;
}

/* B' d */
INLINE void from_patch(const lanes d[6], lanes v[6]) {
    lanes even4 = d[4] - 4 * d[2], odd4 = d[3] - 4 * d[1], even = d[4] - d[2], odd = d[3] - d[1];
    v[0] = 4 * (d[0] - d[2]) + even;
    v[1] = even4 + odd4;
    v[2] = even4 - odd4;
    v[3] = even + 2 * odd;
    v[4] = even - 2 * odd;
    v[5] = (d[5] - d[3]) - 4 * odd;
}

/* A' m */
INLINE void to_tile(const lanes m[6], lanes y[4]) {
    lanes sum1 = m[1] + m[2], gap1 = m[1] - m[2], sum2 = m[3] + m[4], gap2 = m[3] - m[4];
    y[0] = m[0] + sum1 + sum2;
    y[1] = gap1 + 2 * gap2;
    y[2] = sum1 + 4 * sum2;
    y[3] = gap1 + 8 * gap2 + m[5];
}

/* A y, the adjoint of to_tile */
INLINE void from_tile(const lanes y[4], lanes m[6]) {
    lanes even = y[0] + y[2], odd = y[1] + y[3], even4 = y[0] + 4 * y[2], odd4 = y[1] + 4 * y[3];
    m[0] = y[0];
    m[1] = even + odd;
    m[2] = even - odd;
    m[3] = even4 + 2 * odd4;
    m[4] = even4 - 2 * odd4;
    m[5] = y[3];
}

typedef struct { int64_t pixel; int top, bottom, left, right; } Tile; /* its first pixel, and the edges it touches */

INLINE Tile locate(int64_t index, int64_t height, int64_t width) {
    int64_t row = index / (width / 4) * 4, x = index % (width / 4) * 4, y = row % height;
    return (Tile){row * width + x, y == 0, y + 4 == height, x == 0, x + 4 == width};
}

INLINE void read_patch(const float *images, Tile tile, int64_t width, int64_t channels, const float *zeros,
                       float *block) {
    const float *rows[6];
    for (int i = 0; i < 6; i++) {
        int outside = (i == 0 && tile.top) || (i == 5 && tile.bottom);
        rows[i] = outside ? zeros + channels : images + (tile.pixel + (i - 1) * width) * channels;
    }
    for (int64_t c = 0; c < channels; c += LANES) {
        lanes half[6][6], line[6], done[6];
        for (int j = 0; j < 6; j++) {
            int outside = (j == 0 && tile.left) || (j == 5 && tile.right);
            for (int i = 0; i < 6; i++) line[i] = AT(outside ? zeros : rows[i] + (j - 1) * channels + c);
            from_patch(line, done);
            for (int i = 0; i < 6; i++) half[i][j] = done[i];
        }
        for (int i = 0; i < 6; i++) {
            from_patch(half[i], done);
            for (int j = 0; j < 6; j++) AT(block + (6 * i + j) * plane(channels) + c) = done[j];
        }
    }
}

INLINE void read_tile(const float *images, Tile tile, int64_t width, int64_t channels, float *block) {
    for (int64_t c = 0; c < channels; c += LANES) {
        lanes half[6][4], line[4], done[6];
        for (int j = 0; j < 4; j++) {
            for (int i = 0; i < 4; i++) line[i] = AT(images + (tile.pixel + i * width + j) * channels + c);
            from_tile(line, done);
            for (int i = 0; i < 6; i++) half[i][j] = done[i];
        }
        for (int i = 0; i < 6; i++) {
            from_tile(half[i], done);
            for (int j = 0; j < 6; j++) AT(block + (6 * i + j) * plane(channels) + c) = done[j];
        }
    }
}

INLINE void write_tile(float *images, Tile tile, int64_t width, int64_t channels, const float *block) {
    for (int64_t c = 0; c < channels; c += LANES) {
        lanes half[4][6], line[6], done[4];
        for (int j = 0; j < 6; j++) {
            for (int i = 0; i < 6; i++) line[i] = AT(block + (6 * i + j) * plane(channels) + c);
            to_tile(line, done);
            for (int i = 0; i < 4; i++) half[i][j] = done[i];
        }
        for (int i = 0; i < 4; i++) {
            to_tile(half[i], done);
            for (int j = 0; j < 4; j++) AT(images + (tile.pixel + i * width + j) * channels + c) = done[j];
        }
    }
}

/* `rows` rows and 16 columns of the product of a and b, summed in registers. b and out have `columns` columns. */
INLINE void multiply(int rows, int64_t depth, const float *a, int64_t a_row, int64_t a_step, const float *b,
                     int64_t columns, float *out, int accumulate) {
    lanes sums[6][2] = {0};
    for (int64_t d = 0; d < depth; d++) {
        lanes left = AT(b + d * columns), right = AT(b + d * columns + LANES);
        for (int r = 0; r < rows; r++) {
            sums[r][0] += a[r * a_row + d * a_step] * left;
            sums[r][1] += a[r * a_row + d * a_step] * right;
        }
    }
    for (int r = 0; r < rows; r++)
        for (int side = 0; side < 2; side++) {
            float *target = out + r * columns + side * LANES;
            if (accumulate) sums[r][side] += AT(target);
            AT(target) = sums[r][side];
        }
}

/* Fetches the share `part` of a block of pixels. Spread among the products, this hides the wait for memory. */
INLINE void fetch_block(const float *images, int64_t pixel, int64_t channels, int part) {
    int64_t share = (16 * BLOCK * channels / PARTS + LINE - 1) / LINE * LINE;
    fetch(images, pixel * channels + part * share, share);
}

/* filters is (36, inputs, outputs), already transformed. scratch starts as zeros. */
void convolve(const float *x, const float *filters, float *y, float *scratch, int64_t batch, int64_t height,
              int64_t width, int64_t inputs, int64_t outputs) {
    float *patches = scratch, *products = patches + POSITIONS * plane(inputs);
    const float *zeros = products + POSITIONS * plane(outputs);
    int64_t tiles = batch * height * width / 16;
    for (int64_t first = 0; first < tiles; first += BLOCK) {
        int64_t count = tiles - first < BLOCK ? tiles - first : BLOCK;
        for (int64_t t = 0; t < count; t++)
            read_patch(x, locate(first + t, height, width), width, inputs, zeros, patches + t * inputs);
        for (int p = 0; p < POSITIONS; p++)
            for (int64_t t = 0; t < count; t += 6) { /* rows past `count` are computed and never read */
                fetch_block(x, 16 * (first + BLOCK) + width, inputs, 4 * p + t / 6);
                fetch_block(y, 16 * first, outputs, 4 * p + t / 6);
                for (int64_t k = 0; k < outputs; k += 16)
                    multiply(6, inputs, patches + p * plane(inputs) + t * inputs, inputs, 1,
                             filters + p * inputs * outputs + k, outputs,
                             products + p * plane(outputs) + t * outputs + k, 0);
            }
        for (int64_t t = 0; t < count; t++)
            write_tile(y, locate(first + t, height, width), width, outputs, products + t * outputs);
    }
}

/* Adds the gradient of convolve's transformed filters to `gradient`. */
void filter_gradient(const float *x, const float *y_gradient, float *gradient, float *scratch, int64_t batch,
                     int64_t height, int64_t width, int64_t inputs, int64_t outputs) {
    float *patches = scratch, *products = patches + POSITIONS * plane(inputs);
    const float *zeros = products + POSITIONS * plane(outputs);
    int64_t tiles = batch * height * width / 16;
    for (int64_t first = 0; first < tiles; first += BLOCK) {
        int64_t count = tiles - first < BLOCK ? tiles - first : BLOCK;
        for (int64_t t = 0; t < count; t++) {
            Tile tile = locate(first + t, height, width);
            read_patch(x, tile, width, inputs, zeros, patches + t * inputs);
            read_tile(y_gradient, tile, width, outputs, products + t * outputs);
        }
        for (int p = 0; p < POSITIONS; p++)
            for (int quarter = 0; quarter < 4; quarter++) {
                fetch_block(x, 16 * (first + BLOCK) + width, inputs, 4 * p + quarter);
                fetch_block(y_gradient, 16 * (first + BLOCK), outputs, 4 * p + quarter);
                for (int64_t c = quarter * inputs / 4; c < (quarter + 1) * inputs / 4; c += 4)
                    for (int64_t k = 0; k < outputs; k += 16)
                        multiply(4, count, patches + p * plane(inputs) + c, 1, inputs,
                                 products + p * plane(outputs) + k, outputs,
                                 gradient + (p * inputs + c) * outputs + k, 1);
            }
    }
}
