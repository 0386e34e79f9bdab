// AVX2 with FMA. It multiplies bytes only into 16 bits, and widening costs as much again, so that is done rarely.
// A block of 32 inputs has two 16-bit sums for each output: of the first two inputs in every four, and of the others.
#define BLOCKS (TG_GROUP / 32)
#include "ymm.h"
#include "tile_x86.h"

const struct tg_kernels tg_avx2_kernels = KERNEL_TABLE;

INLINE Ints add_pair_products(Ints sum, Ints a, Ints b) {
    return sum + (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

// A sum is at most the product of its inputs' and its weights' lengths as vectors, and rounding adds up to 2 to each.
enum { INPUT_LENGTH = 166, WEIGHT_LENGTH = 193 };
_Static_assert((INPUT_LENGTH + 2) * (WEIGHT_LENGTH + 2) < INT16_MAX, "a block's sums fit 16 bits");

typedef struct { Floats members[4]; } Pairs;  // the first and the second of eight neighbours, twice

INLINE Pairs neighbours(const Floats v[4]) {
    return (Pairs){{_mm256_shuffle_ps(v[0], v[1], 0x88), _mm256_shuffle_ps(v[0], v[1], 0xdd),
                    _mm256_shuffle_ps(v[2], v[3], 0x88), _mm256_shuffle_ps(v[2], v[3], 0xdd)}};
}

INLINE Floats block_extent(const Floats m[4], float length) {
    Floats squares = m[0] * m[0] + m[1] * m[1] + m[2] * m[2] + m[3] * m[3];
    squares += SHUFFLE(squares, squares, OPPOSITE_LANE, 2);
    squares += SHUFFLE(squares, squares, OPPOSITE_LANE, 4);
    return larger(largest_squares(m), squares * (127 * 127 / (length * length)));
}

INLINE Floats weight_extent(const Floats v[4]) { return block_extent(neighbours(v).members, WEIGHT_LENGTH); }

// vpmaddubsw would saturate if two neighbouring inputs summed to over 128.
INLINE Floats input_extent(const Floats v[4]) {
    const Pairs pairs = neighbours(v);
    const Floats *m = pairs.members, a = m[0] + m[1], b = m[2] + m[3];
    return larger(block_extent(m, INPUT_LENGTH), larger(a * a, b * b));
}

// The sums wrap around, and end as unsigned numbers about 0x8000. One less makes up for the averages' rounding up.
INLINE void keep_offsets(InputGroup *group, int row) {
    __m256i v[BLOCKS];
    UNROLL for (int i = 0; i < BLOCKS; i++)
        v[i] = _mm256_maddubs_epi16(_mm256_set1_epi8((char)WEIGHT_ZERO), (__m256i)((const Ints *)group->values[row])[i]);
#define EXCHANGED_SUM(kind, a, b) _mm256_add_epi16(_mm256_unpacklo_##kind(a, b), _mm256_unpackhi_##kind(a, b))
    UNROLL for (int i = 0; i < BLOCKS; i += 4) {
        const __m256i four =
            EXCHANGED_SUM(epi64, EXCHANGED_SUM(epi32, v[i], v[i + 1]), EXCHANGED_SUM(epi32, v[i + 2], v[i + 3]));
        const __m128i total = _mm_add_epi16(_mm256_castsi256_si128(four), _mm256_extracti128_si256(four, 1));
        const __v4si starts = (__v4si)_mm_sub_epi16(_mm_set1_epi16(0x7fff), total);
        UNROLL for (int j = 0; j < 4; j++) group->offsets[i + j][row] = starts[j];
    }
}

// %=: each copy of the loop needs a symbol of its own to count its steps.
#define N ".Lstep%="
#define HELD(sum) #sum " * 32(%[level])"
#define MULTIPLY(r, a, b)                                                    \
    "vpbroadcastd " #r " * %c[group] + " N " * 4(%[inputs]), %%ymm14\n"      \
    "vpmaddubsw %%ymm14, %%ymm12, %%ymm15\n vpmaddubsw %%ymm14, %%ymm13, %%ymm14\n"
#define STEP_ROW(r, a, b)                                                                        \
    IF_ROW(r, MULTIPLY(r, a, b) ".if " N "\n"                                                    \
              "vpaddw %%ymm15, %%ymm" #a ", %%ymm" #a "\n"                                       \
              ".else\n"                                                                          \
              "vpbroadcastd %c[offsets] + " #r " * 4(%[inputs]), %%ymm" #b "\n"                  \
              "vpaddw %%ymm15, %%ymm" #b ", %%ymm" #a "\n"                                       \
              ".endif\n"                                                                         \
              "vpaddw %%ymm14, %%ymm" #b ", %%ymm" #b "\n")
#define AVERAGE(r, i, sum, weights) IF_ROW(r, "vpavgw " HELD(sum) ", %%ymm" #sum ", %%ymm" #sum "\n")
#define HOLD(r, i, sum, weights) IF_ROW(r, "vmovdqa %%ymm" #sum ", " HELD(sum) "\n")
#define WIDEN(r, i, sum, weights) \
    IF_ROW(r, "vpxor %%ymm12, %%ymm" #sum ", %%ymm" #sum "\n vpmaddwd %%ymm13, %%ymm" #sum ", %%ymm" #sum "\n")
#define AVERAGE_ROW(r, ...) EACH_SUM(AVERAGE, r, __VA_ARGS__)
#define HOLD_ROW(r, ...) EACH_SUM(HOLD, r, __VA_ARGS__)
#define WIDEN_ROW(r, ...) EACH_SUM(WIDEN, r, __VA_ARGS__)

// Blocks are averaged in pairs, then pairs of those, and so on, as a binary counter carries. That rounds away three
// bits, a fiftieth of what rounding the inputs does.
INLINE void multiply_tile(int rows, bool adds, const InputGroup *x, const WeightGroup *w, Sums sums, const char *ahead,
                          int pace) {
    _Static_assert(sizeof x->offsets[0] == TG_GROUP / BLOCKS, "one pointer follows both inputs and offsets");
    static const uint32_t signs = 0x80008000, gains = BLOCKS * 0x10001;
    __m256i held[3][TG_TILE_ROWS * TILE_VECTORS];
    for (int pass = 0; pass < PASSES; pass++) {
        const void *weights = w->values[pass], *inputs = x, *level;
        int block = 0, carries;
        __asm__ volatile(".p2align 5\n1:\n" PREFETCH PREFETCH
                         ".set " N ", 0\n .rept 8\n"
                         "vmovdqu " N " * 64(%[w]), %%ymm12\n vmovdqu " N " * 64 + 32(%[w]), %%ymm13\n"
                         EACH_ROW(STEP_ROW)
                         ".set " N ", " N " + 1\n .endr\n"
                         "add $8 * 64, %[w]\n add $32, %[inputs]\n"
                         "mov %[held], %[level]\n mov %[block], %[carries]\n inc %[block]\n"
                         "2: shr %[carries]\n jnc 3f\n"
                         EACH_ROW(AVERAGE_ROW)
                         "add $%c[level_size], %[level]\n jmp 2b\n"
                         "3: cmp $%c[blocks], %[block]\n je 4f\n"
                         EACH_ROW(HOLD_ROW)
                         "jmp 1b\n"
                         "4: vpbroadcastd %[signs], %%ymm12\n vpbroadcastd %[gains], %%ymm13\n"
                         EACH_ROW(WIDEN_ROW) EACH_ROW(FINISH_ROW)
                         : [w] "+&r"(weights), [inputs] "+&r"(inputs), [ahead] "+&r"(ahead), [block] "+&r"(block),
                           [level] "=&r"(level), [carries] "=&r"(carries)
                         : TILE_OPERANDS, [held] "r"(held), [level_size] "i"(sizeof held[0]), [blocks] "i"(BLOCKS),
                           [signs] "m"(signs), [gains] "m"(gains)
                         : "cc", "memory", CLOBBERS);
    }
}
