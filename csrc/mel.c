// Mel energies. numpy's FFT and a BLAS product cost several times more, and BLAS wakes threads that fight ggml's.
#include <math.h>
#include <stdlib.h>

#include "shim.h"

// One transform serves eight frames: four lanes, each with a real frame in its real part and in its imaginary part.
enum { LANES = 4 };
typedef float Lanes __attribute__((vector_size(4 * LANES), aligned(4)));
typedef struct { Lanes re, im; } Complex;
typedef struct { float re, im; } Root;

static inline Complex plus(Complex a, Complex b) { return (Complex){a.re + b.re, a.im + b.im}; }
static inline Complex minus(Complex a, Complex b) { return (Complex){a.re - b.re, a.im - b.im}; }
static inline Complex turned(Complex a, Root w) {
    return (Complex){a.re * w.re - a.im * w.im, a.re * w.im + a.im * w.re};
}

// Stockham's self-sorting FFT, for any size. Returns whichever of the two buffers ends up with the result.
static Complex *fft(Complex *x, Complex *y, int size, const Root *roots) {
    for (int stride = 1, radix = 2; stride < size; stride *= radix) {
        while (size / stride % radix) radix++;
        const int part = size / radix;
        for (int p = 0; p < part; p += stride)
            for (int q = 0; q < stride; q++) {
                const Complex *in = x + p + q;
                Complex *out = y + radix * p + q;
                if (radix == 2) {
                    out[0] = plus(in[0], in[part]);
                    out[stride] = turned(minus(in[0], in[part]), roots[p]);
                    continue;
                }
                for (int k = 0; k < radix; k++) {
                    Complex sum = in[0];
                    for (int j = 1; j < radix; j++) sum = plus(sum, turned(in[j * part], roots[j * k % radix * part]));
                    out[k * stride] = turned(sum, roots[k * p]);
                }
            }
        Complex *done = y;
        y = x, x = done;
    }
    return x;
}

bool tg_mel_energies(const float *samples, int64_t frames, int hop, const float *window, int size,
                     const float *filters, const int32_t *spans, int mels, float *out) {
    const int bins = size / 2 + 1;
    Complex *buffers = malloc(size * (2 * sizeof(Complex) + sizeof(Root)));
    if (!buffers) return false;
    Root *roots = (Root *)(buffers + 2 * size);
    for (int i = 0; i < size; i++) roots[i] = (Root){cos(2 * M_PI * i / size), -sin(2 * M_PI * i / size)};

    for (int64_t first = 0; first < frames; first += 2 * LANES) {
        const int count = frames - first < 2 * LANES ? frames - first : 2 * LANES;
        const float *in[2 * LANES];
        for (int f = 0; f < 2 * LANES; f++) in[f] = samples + (first + (f < count ? f : 0)) * hop;
        for (int i = 0; i < size; i++)
            buffers[i] = (Complex){(Lanes){in[0][i], in[2][i], in[4][i], in[6][i]} * window[i],
                                   (Lanes){in[1][i], in[3][i], in[5][i], in[7][i]} * window[i]};

        const Complex *spectrum = fft(buffers, buffers + size, size, roots);
        Complex *power = spectrum == buffers ? buffers + size : buffers;
        for (int k = 0; k < bins; k++) {  // the spectrum's even and odd parts belong to the two frames
            const Complex even = plus(spectrum[k], spectrum[k ? size - k : 0]);
            const Complex odd = minus(spectrum[k], spectrum[k ? size - k : 0]);
            power[k] = (Complex){(even.re * even.re + odd.im * odd.im) / 4, (even.im * even.im + odd.re * odd.re) / 4};
        }
        for (int m = 0; m < mels; m++) {
            Complex sum = {0};
            for (int k = spans[2 * m]; k < spans[2 * m + 1]; k++)
                sum = plus(sum, (Complex){power[k].re * filters[m * bins + k], power[k].im * filters[m * bins + k]});
            for (int f = 0; f < count; f++) out[(first + f) * mels + m] = (f % 2 ? sum.im : sum.re)[f / 2];
        }
    }
    free(buffers);
    return true;
}
