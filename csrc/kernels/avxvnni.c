// AVX2 with VNNI, as in Intel's cores since Alder Lake that lack AVX-512.
#include "ymm.h"

const struct tg_kernels tg_avxvnni_kernels = KERNEL_TABLE;

#define ENCODING "%{vex%} "
#include "vnni.h"
