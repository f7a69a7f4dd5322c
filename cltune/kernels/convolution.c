/* 3x3 convolution with stride 1 and padding 1, by Winograd's F(4x4, 3x3) (Lavin and Gray 2016).
 *
 * A 4x4 tile of the output needs a 6x6 patch of the input. In the transformed domain each of the 36
 * positions is one matrix product over channels, a quarter of the direct method's multiplications.
 * Images are (batch, height, width, channels), with sides divisible by 4 and channels by 4, from 8 up.
 */
#include "lanes.h"

/* BLOCK tiles are transformed at a time, to stay in cache. Their products are made in PARTS pieces. */
enum { POSITIONS = 36, BLOCK = 24, PARTS = BLOCK / 4 * POSITIONS };

/* Transformed filters and products have whole registers of outputs. */
static int64_t padded(int64_t channels) { return (channels + LANES - 1) / LANES * LANES; }

/* Floats between two positions of a block. The extra cache line spreads them over the cache's sets. */
static int64_t plane(int64_t channels) { return BLOCK * padded(channels) + LINE; }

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

/* G g */
INLINE void from_filter(const lanes g[3], lanes u[6]) {
    lanes sides = g[0] + g[2], weighted = g[0] * (1.f / 24) + g[2] * (1.f / 6);
    u[0] = g[0] * 0.25f;
    u[1] = (sides + g[1]) * (-1.f / 6);
    u[2] = (sides - g[1]) * (-1.f / 6);
    u[3] = weighted + g[1] * (1.f / 12);
    u[4] = weighted - g[1] * (1.f / 12);
    u[5] = g[2];
}

/* G' u, the adjoint of from_filter */
INLINE void to_filter(const lanes u[6], lanes g[3]) {
    lanes near = (u[1] + u[2]) * (-1.f / 6), far = u[3] + u[4];
    g[0] = u[0] * 0.25f + near + far * (1.f / 24);
    g[1] = (u[2] - u[1]) * (1.f / 6) + (u[3] - u[4]) * (1.f / 12);
    g[2] = near + far * (1.f / 6) + u[5];
}

/* From (3, 3, count) to (6, 6, count + LINE). The extra cache line is as in plane. */
void transform_filters(const float *filters, float *transformed, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES) {
        lanes half[6][3], line[3], done[6];
        for (int j = 0; j < 3; j++) {
            for (int i = 0; i < 3; i++) line[i] = AT(filters + (3 * i + j) * count + at);
            from_filter(line, done);
            for (int i = 0; i < 6; i++) half[i][j] = done[i];
        }
        for (int i = 0; i < 6; i++) {
            from_filter(half[i], done);
            for (int j = 0; j < 6; j++) AT(transformed + (6 * i + j) * (count + LINE) + at) = done[j];
        }
    }
}

/* The adjoint of transform_filters. */
void gather_filters(const float *transformed, float *filters, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES) {
        lanes half[3][6], line[6], done[3];
        for (int j = 0; j < 6; j++) {
            for (int i = 0; i < 6; i++) line[i] = AT(transformed + (6 * i + j) * (count + LINE) + at);
            to_filter(line, done);
            for (int i = 0; i < 3; i++) half[i][j] = done[i];
        }
        for (int i = 0; i < 3; i++) {
            to_filter(half[i], done);
            for (int j = 0; j < 3; j++) AT(filters + (3 * i + j) * count + at) = done[j];
        }
    }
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
    for (int64_t next = 0; next < channels; next += LANES) {
        int64_t c = within(next, channels);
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
    for (int64_t next = 0; next < channels; next += LANES) {
        int64_t c = within(next, channels);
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
    for (int64_t next = 0; next < channels; next += LANES) {
        int64_t c = within(next, channels);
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

/* `rows` rows and `wide` registers of the product of a and b. b and out have `columns` columns. */
INLINE void in_registers(int rows, int wide, int64_t depth, const float *a, int64_t a_row, int64_t a_step,
                         const float *b, int64_t columns, float *out, int accumulate) {
    lanes sums[6][3] = {0};
    for (int64_t d = 0; d < depth; d++)
        for (int r = 0; r < rows; r++)
            for (int w = 0; w < wide; w++) sums[r][w] += a[r * a_row + d * a_step] * AT(b + d * columns + w * LANES);
    for (int r = 0; r < rows; r++)
        for (int w = 0; w < wide; w++) {
            float *target = out + r * columns + w * LANES;
            if (accumulate) sums[r][w] += AT(target);
            AT(target) = sums[r][w];
        }
}

/* Four rows of the product, in strips of up to three registers: twelve sums are all that AVX2 can hold. */
INLINE void multiply(int64_t depth, const float *a, int64_t a_row, int64_t a_step, const float *b, int64_t columns,
                     float *out, int accumulate) {
    for (int64_t k = 0, left; (left = (columns - k) / LANES);) {
        int wide = left == 4 ? 2 : left > 3 ? 3 : left;
        if (wide == 3) in_registers(4, 3, depth, a, a_row, a_step, b + k, columns, out + k, accumulate);
        if (wide == 2) in_registers(4, 2, depth, a, a_row, a_step, b + k, columns, out + k, accumulate);
        if (wide == 1) in_registers(4, 1, depth, a, a_row, a_step, b + k, columns, out + k, accumulate);
        k += wide * LANES;
    }
}

/* Fetches the share `part` of a block of pixels. Spread among the products, this hides the wait for memory. */
INLINE void fetch_block(const float *images, int64_t pixel, int64_t channels, int part) {
    int64_t share = (16 * BLOCK * channels / PARTS + LINE - 1) / LINE * LINE;
    fetch(images, pixel * channels + part * share, share);
}

/* filters is what transform_filters made of (3, 3, inputs, padded outputs). scratch starts as zeros. */
void convolve(const float *x, const float *filters, float *y, float *scratch, int64_t batch, int64_t height,
              int64_t width, int64_t inputs, int64_t outputs) {
    float *patches = scratch, *products = patches + POSITIONS * plane(inputs);
    const float *zeros = products + POSITIONS * plane(outputs);
    int64_t tiles = batch * height * width / 16, columns = padded(outputs);
    for (int64_t first = 0; first < tiles; first += BLOCK) {
        int64_t count = tiles - first < BLOCK ? tiles - first : BLOCK;
        for (int64_t t = 0; t < count; t++)
            read_patch(x, locate(first + t, height, width), width, inputs, zeros, patches + t * inputs);
        for (int p = 0; p < POSITIONS; p++)
            for (int64_t t = 0; t < count; t += 4) { /* rows past `count` are computed and never read */
                fetch_block(x, 16 * (first + BLOCK) + width, inputs, (BLOCK * p + t) / 4);
                fetch_block(y, 16 * first, outputs, (BLOCK * p + t) / 4);
                multiply(inputs, patches + p * plane(inputs) + t * inputs, inputs, 1,
                         filters + p * (inputs * columns + LINE), columns,
                         products + p * plane(outputs) + t * columns, 0);
            }
        for (int64_t t = 0; t < count; t++)
            write_tile(y, locate(first + t, height, width), width, outputs, products + t * columns);
    }
}

/* The gradient of convolve's transformed filters. */
void filter_gradient(const float *x, const float *y_gradient, float *gradient, float *scratch, int64_t batch,
                     int64_t height, int64_t width, int64_t inputs, int64_t outputs) {
    float *patches = scratch, *products = patches + POSITIONS * plane(inputs);
    const float *zeros = products + POSITIONS * plane(outputs);
    int64_t tiles = batch * height * width / 16, columns = padded(outputs);
    for (int64_t first = 0; first < tiles; first += BLOCK) {
        int64_t count = tiles - first < BLOCK ? tiles - first : BLOCK;
        for (int64_t t = 0; t < count; t++) {
            Tile tile = locate(first + t, height, width);
            read_patch(x, tile, width, inputs, zeros, patches + t * inputs);
            read_tile(y_gradient, tile, width, outputs, products + t * columns);
        }
        for (int p = 0; p < POSITIONS; p++)
            for (int64_t c = 0, part = 0; c < inputs; c += 4) {
                for (; part * inputs < (c + 4) * BLOCK / 4; part++) {
                    fetch_block(x, 16 * (first + BLOCK) + width, inputs, BLOCK / 4 * p + part);
                    fetch_block(y_gradient, 16 * (first + BLOCK), outputs, BLOCK / 4 * p + part);
                }
                multiply(count, patches + p * plane(inputs) + c, 1, inputs, products + p * plane(outputs), columns,
                         gradient + p * (inputs * columns + LINE) + c * columns, first > 0);
            }
    }
}
