#include <string.h>

#include "layout.h"

extern const struct tg_kernels tg_avx2_kernels, tg_avx512_kernels;

const struct tg_kernels *tg_kernels_for(const char *instruction_set) {
#ifdef __x86_64__
    if (!strcmp(instruction_set, "avx512")) return &tg_avx512_kernels;
    if (!strcmp(instruction_set, "avx2")) return &tg_avx2_kernels;
#endif
    return NULL;
}

int64_t tg_packed_bytes(int outputs, int depth) { return PARTS(outputs, TG_PANEL) * panel_bytes(depth); }

int64_t tg_quantized_bytes(int64_t rows, int depth) {
    return PARTS(rows, TG_TILE_ROWS) * PARTS(depth, TG_GROUP) * sizeof(InputGroup);
}
