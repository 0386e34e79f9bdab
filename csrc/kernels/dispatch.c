#include <string.h>

#include "../shim.h"
#include "kernels.h"

#define IS(name) !strcmp(instruction_set, name)

#ifdef __x86_64__
#include <cpuid.h>  // __builtin_cpu_supports needs a runtime library that clang does not link on Windows

#define ALL(value, bits) (((value) & (bits)) == (bits))
enum { AVX_REGISTERS = 0x06, AVX512_REGISTERS = 0xe0 };  // among those that the operating system saves
#elif defined(__aarch64__) && defined(__APPLE__)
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
#ifdef __x86_64__
    unsigned unused, basic, extended = 0, more = 0, later = 0, saved = 0;
    __cpuid(1, unused, unused, basic, unused);
    __get_cpuid_count(7, 0, &unused, &extended, &more, &unused);
    __get_cpuid_count(7, 1, &later, &unused, &unused, &unused);
    if (basic & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    const bool avx2 = ALL(saved, AVX_REGISTERS) && ALL(basic, bit_FMA | bit_F16C) && ALL(extended, bit_AVX2 | bit_BMI2);
    if (IS("avx2")) return avx2;
    if (IS("avxvnni")) return avx2 && ALL(later, bit_AVXVNNI);
    if (IS("avx512"))
        return avx2 && ALL(saved, AVX512_REGISTERS) && ALL(more, bit_AVX512VNNI) &&
               ALL(extended, bit_AVX512F | bit_AVX512CD | bit_AVX512VL | bit_AVX512DQ | bit_AVX512BW);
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

extern const struct tg_kernels tg_avx2_kernels, tg_avxvnni_kernels, tg_avx512_kernels, tg_dotprod_kernels, tg_i8mm_kernels;

const struct tg_kernels *tg_kernels_for(const char *instruction_set) {
#ifdef __x86_64__
    if (IS("avx512")) return &tg_avx512_kernels;
    if (IS("avxvnni")) return &tg_avxvnni_kernels;
    if (IS("avx2")) return &tg_avx2_kernels;
#elif defined(__aarch64__)
    if (IS("i8mm")) return &tg_i8mm_kernels;
    if (IS("dotprod")) return &tg_dotprod_kernels;
#endif
    return NULL;
}
