// The few things that Python cannot do through ggml's own interface, or not quickly.
#pragma once
#include "ggml-backend.h"
#include "gguf.h"

// Of all that ggml logs, only the calling thread's last error is kept.
void tg_silence_log(void);
const char *tg_last_error(void);

// Whether this CPU and its operating system can run the named instruction set.
bool tg_cpu_supports(const char *instruction_set);

// Calls the entry point of a backend module, given its address.
struct ggml_backend_reg *tg_register(void *entry_point);

struct ggml_threadpool *tg_attach_pool(struct ggml_backend *backend, int threads);
void tg_free_pool(struct ggml_backend *backend, struct ggml_threadpool *pool);

// Copies a GGUF array's strings to `out`, each with its terminator, and returns their size. `out` may be null.
size_t tg_join_strings(const struct gguf_context *header, int64_t key, char *out);

// Asks for huge pages under the buffer that holds `tensor`. With small ones, each row of a matrix misses the TLB.
void tg_prefer_huge_pages(const struct ggml_tensor *tensor);

// Gives the graph's nodes, which lie in `contexts`, their working memory, whether or not they had some before.
bool tg_place(struct ggml_gallocr *allocator, struct ggml_cgraph *graph, struct ggml_context **contexts, int count);

// Uploads the first `inputs` tensors from their arrays, computes, and downloads the others into theirs.
// It is one call because every call gives up the GIL, which is slow to win back beside a busy thread.
// Ten times a second the CPU calls `should_stop`, unless that is null. `scheduler` is null unless devices share a graph.
enum ggml_status tg_run(struct ggml_backend *backend, struct ggml_backend_sched *scheduler, struct ggml_cgraph *graph,
                        struct ggml_tensor **tensors, void **arrays, int inputs, int total, bool (*should_stop)(void),
                        int64_t *microseconds);

// What tg_run does given `microseconds`: computes one node at a time, and writes each one's time there.
enum ggml_status tg_compute_by_node(struct ggml_backend *backend, struct ggml_backend_sched *scheduler,
                                    struct ggml_cgraph *graph, int64_t *microseconds);

// Writes [frames, mels]: the power spectrum of each windowed frame through [mels, size / 2 + 1] filters, each of
// which is zero outside its pair of `spans`. False if there is no memory.
bool tg_mel_energies(const float *samples, int64_t frames, int hop, const float *window, int size,
                     const float *filters, const int32_t *spans, int mels, float *out);
