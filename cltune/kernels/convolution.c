/* 3x3 convolution with stride 1 and padding 1, by Winograd's F(4x4, 3x3) (Lavin and Gray 2016).
 *
 * A 4x4 tile of the output needs a 6x6 patch of the input. In the transformed domain each of the 36
 * positions is one matrix product over channels, a quarter of the direct method's multiplications.
 * Images are (batch, height, width, channels), with sides divisible by 4.
 */
#include "lanes.h"

/* BLOCK tiles are transformed at a time, to stay in cache. */
enum { POSITIONS = 36, BLOCK = 12 };

/* Whatever is transformed has whole registers of channels. */
static int64_t padded(int64_t channels) { return (channels + LANES - 1) / LANES * LANES; }

/* Floats between two positions of a block. The extra cache line spreads them over the cache's sets. */
static int64_t plane(int64_t channels) { return BLOCK * padded(channels) + LINE; }

int64_t scratch_floats(int64_t inputs, int64_t outputs) {
    return POSITIONS * (plane(inputs) + plane(outputs) + inputs * padded(outputs) + LINE);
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

/* From (outputs, inputs, 3, 3) to (6, 6, inputs × padded outputs + LINE). The extra cache line is as in plane.
 * adjoint: the filters are (inputs, outputs, 3, 3), and are turned by half a circle, as the input's gradient needs. */
static void transform_filters(const float *filters, float *transformed, int64_t inputs, int64_t outputs, int adjoint) {
    int64_t columns = padded(outputs), count = inputs * columns;
    int64_t input_step = adjoint ? 9 * outputs : 9, output_step = adjoint ? 9 : 9 * inputs;
    for (int64_t input = 0; input < inputs; input++) {
        float taps[9][columns];
        for (int64_t o = 0; o < columns; o++)
            for (int k = 0; k < 9; k++) taps[k][o] = filters[input * input_step + least(o, outputs - 1) * output_step + k];
        for (int64_t o = 0; o < columns; o += LANES) {
            lanes half[6][3], line[3], done[6];
            for (int j = 0; j < 3; j++) {
                for (int i = 0; i < 3; i++) line[i] = AT(taps[adjoint ? 8 - 3 * i - j : 3 * i + j] + o);
                from_filter(line, done);
                for (int i = 0; i < 6; i++) half[i][j] = done[i];
            }
            for (int i = 0; i < 6; i++) {
                from_filter(half[i], done);
                for (int j = 0; j < 6; j++) AT(transformed + (6 * i + j) * (count + LINE) + input * columns + o) = done[j];
            }
        }
    }
}

/* The transpose of transform_filters. */
static void gather_filters(const float *transformed, float *filters, int64_t inputs, int64_t outputs) {
    int64_t columns = padded(outputs), count = inputs * columns;
    for (int64_t input = 0; input < inputs; input++) {
        float taps[9][columns];
        for (int64_t o = 0; o < columns; o += LANES) {
            lanes half[3][6], line[6], done[3];
            for (int j = 0; j < 6; j++) {
                for (int i = 0; i < 6; i++) line[i] = AT(transformed + (6 * i + j) * (count + LINE) + input * columns + o);
                to_filter(line, done);
                for (int i = 0; i < 3; i++) half[i][j] = done[i];
            }
            for (int i = 0; i < 3; i++) {
                to_filter(half[i], done);
                for (int j = 0; j < 3; j++) AT(taps[3 * i + j] + o) = done[j];
            }
        }
        for (int64_t o = 0; o < outputs; o++)
            for (int k = 0; k < 9; k++) filters[(o * inputs + input) * 9 + k] = taps[k][o];
    }
}

typedef struct { int64_t pixel; int top, bottom, left, right; } Tile; /* its first pixel, and the edges it touches */

INLINE Tile locate(int64_t index, int64_t height, int64_t width) {
    int64_t row = index / (width / 4) * 4, x = index % (width / 4) * 4, y = row % height;
    return (Tile){row * width + x, y == 0, y + 4 == height, x == 0, x + 4 == width};
}

INLINE void read_patch(const float *images, Tile tile, int64_t width, int64_t channels, float *block) {
    for (int64_t c = 0; c < channels; c += LANES) {
        lanes half[6][6], line[6], done[6];
        for (int j = 0; j < 6; j++) {
            for (int i = 0; i < 6; i++) {
                int outside = (i == 0 && tile.top) || (i == 5 && tile.bottom) || (j == 0 && tile.left) || (j == 5 && tile.right);
                int64_t pixel = tile.pixel + (i - 1) * width + j - 1;
                line[i] = outside ? (lanes){0} : load(images + pixel * channels + c, channels - c);
            }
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
            for (int i = 0; i < 4; i++) line[i] = load(images + (tile.pixel + i * width + j) * channels + c, channels - c);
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
            for (int j = 0; j < 4; j++) store(images + (tile.pixel + i * width + j) * channels + c, channels - c, done[j]);
        }
    }
}

/* Fetches one position's share of a block of pixels. Spread among the products, this hides the wait for memory. */
INLINE void fetch_block(const float *images, int64_t pixel, int64_t channels, int position) {
    int64_t share = (16 * BLOCK * channels / POSITIONS + LINE - 1) / LINE * LINE;
    fetch(images, pixel * channels + position * share, share);
}

/* With `adjoint`, x is the output's gradient and y gets the input's. */
void convolve(const float *x, const float *weight, float *y, float *scratch, int64_t batch, int64_t height,
              int64_t width, int64_t inputs, int64_t outputs, int64_t adjoint) {
    float *patches = scratch, *products = patches + POSITIONS * plane(inputs);
    float *filters = products + POSITIONS * plane(outputs);
    int64_t tiles = batch * height * width / 16, step = padded(inputs), columns = padded(outputs);
    transform_filters(weight, filters, inputs, outputs, adjoint);
    for (int64_t first = 0; first < tiles; first += BLOCK) {
        int64_t count = least(tiles - first, BLOCK);
        for (int64_t t = 0; t < count; t++)
            read_patch(x, locate(first + t, height, width), width, inputs, patches + t * step);
        for (int p = 0; p < POSITIONS; p++) {
            fetch_block(x, 16 * (first + BLOCK) + width, inputs, p);
            fetch_block(y, 16 * first, outputs, p);
            multiply(count, columns, inputs, patches + p * plane(inputs), step, 1, filters + p * (inputs * columns + LINE),
                     columns, products + p * plane(outputs), columns, 0);
        }
        for (int64_t t = 0; t < count; t++)
            write_tile(y, locate(first + t, height, width), width, outputs, products + t * columns);
    }
}

void filter_gradient(const float *x, const float *y_gradient, float *gradient, float *scratch, int64_t batch,
                     int64_t height, int64_t width, int64_t inputs, int64_t outputs) {
    float *patches = scratch, *products = patches + POSITIONS * plane(inputs);
    float *filters = products + POSITIONS * plane(outputs);
    int64_t tiles = batch * height * width / 16, step = padded(inputs), columns = padded(outputs);
    for (int64_t first = 0; first < tiles; first += BLOCK) {
        int64_t count = least(tiles - first, BLOCK);
        for (int64_t t = 0; t < count; t++) {
            Tile tile = locate(first + t, height, width);
            read_patch(x, tile, width, inputs, patches + t * step);
            read_tile(y_gradient, tile, width, outputs, products + t * columns);
        }
        for (int p = 0; p < POSITIONS; p++) {
            fetch_block(x, 16 * (first + BLOCK) + width, inputs, p);
            fetch_block(y_gradient, 16 * (first + BLOCK), outputs, p);
            multiply(inputs, columns, count, patches + p * plane(inputs), 1, step, products + p * plane(outputs), columns,
                     filters + p * (inputs * columns + LINE), columns, first > 0);
        }
    }
    gather_filters(filters, gradient, inputs, outputs);
}
