/* Makes any convolution a linear layer, whose examples are the patches under the filter.
 *
 * Images are (batch, height, width, channels), and patches (batch, rows, columns, side, side, channels).
 * The side is odd, and the padding is half of it.
 */
#include "lanes.h"

INLINE void walk(int folding, float *images, float *patches, int64_t batch, int64_t height, int64_t width,
                 int64_t channels, int64_t side, int64_t stride) {
    for (int64_t image = 0; image < batch; image++)
        for (int64_t y = 0; y < height; y += stride)
            for (int64_t x = -side / 2; x < width - side / 2; x += stride)
                for (int64_t row = y - side / 2; row <= y + side / 2; row++, patches += side * channels) {
                    /* Of this line of the patch, the floats from `start` to `end` are inside the image. */
                    int64_t start = -least(x, 0) * channels, end = least(side, width - x) * channels;
                    if (row < 0 || row >= height) end = start;
                    if (!folding && end - start < side * channels)
                        for (int64_t at = 0; at < side * channels; at += LANES)
                            store(patches + at, side * channels - at, (lanes){0});
                    for (int64_t at = start; at < end; at += LANES) {
                        float *pixels = images + ((image * height + row) * width + x) * channels + at;
                        if (folding) store(pixels, end - at, load(pixels, end - at) + load(patches + at, end - at));
                        else store(patches + at, end - at, load(pixels, end - at));
                    }
                }
}

void unfold(float *images, float *patches, int64_t batch, int64_t height, int64_t width, int64_t channels, int64_t side,
            int64_t stride) {
    walk(0, images, patches, batch, height, width, channels, side, stride);
}

/* The adjoint of unfold, which it adds to `images`. */
void fold(float *images, float *patches, int64_t batch, int64_t height, int64_t width, int64_t channels, int64_t side,
          int64_t stride) {
    walk(1, images, patches, batch, height, width, channels, side, stride);
}
