#include <string.h>

#include "../shim.h"
#include "layout.h"

#if defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>

static bool has_feature(const char *name) {
    int value = 0;
    return !sysctlbyname(name, &value, &(size_t){sizeof value}, NULL, 0) && value;
}
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

enum { DOTPROD_BIT = 1 << 20, I8MM_BIT = 1 << 13 };  // HWCAP_ASIMDDP and HWCAP2_I8MM, which old headers lack
#endif

bool tg_cpu_supports(const char *instruction_set) {
#define IS(name) !strcmp(instruction_set, name)
#ifdef __x86_64__
#define HAS __builtin_cpu_supports
    const bool avx2 = HAS("avx2") && HAS("fma") && HAS("bmi2");
    if (IS("avx2")) return avx2;
    if (IS("avx512"))
        return avx2 && HAS("avx512f") && HAS("avx512cd") && HAS("avx512vl") && HAS("avx512dq") && HAS("avx512bw") &&
               HAS("avx512vnni");
#elif defined(__aarch64__) && defined(__APPLE__)
    // Every such Mac has the dot product, so no baseline is built.
    return IS("dotprod") || (IS("i8mm") && has_feature("hw.optional.arm.FEAT_I8MM"));
#elif defined(__aarch64__) && defined(__linux__)
    const bool dotprod = getauxval(AT_HWCAP) & DOTPROD_BIT;
    if (IS("dotprod")) return dotprod;
    if (IS("i8mm")) return dotprod && getauxval(AT_HWCAP2) & I8MM_BIT;
#endif
    return IS("baseline");
}

extern const struct tg_kernels tg_avx2_kernels, tg_avx512_kernels, tg_dotprod_kernels, tg_i8mm_kernels;

const struct tg_kernels *tg_kernels_for(const char *instruction_set) {
#ifdef __x86_64__
    if (IS("avx512")) return &tg_avx512_kernels;
    if (IS("avx2")) return &tg_avx2_kernels;
#elif defined(__aarch64__) && !defined(_WIN32)
    if (IS("i8mm")) return &tg_i8mm_kernels;
    if (IS("dotprod")) return &tg_dotprod_kernels;
#endif
    return NULL;
}

int64_t tg_packed_bytes(int outputs, int depth) { return PARTS(outputs, TG_PANEL) * panel_bytes(depth); }

int64_t tg_quantized_bytes(int64_t rows, int depth) {
    return PARTS(rows, TG_TILE_ROWS) * PARTS(depth, TG_GROUP) * sizeof(InputGroup);
}
