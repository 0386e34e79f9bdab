#include "shim.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#ifdef __linux__
#include <sys/mman.h>
#endif

#include "ggml-impl.h"

static _Thread_local char last_error[256];

static void keep_errors(enum ggml_log_level level, const char *text, void *data) {
    (void)data;
    if (level == GGML_LOG_LEVEL_ERROR) snprintf(last_error, sizeof last_error, "%s", text);
}

const char *tg_last_error(void) { return last_error; }

void tg_silence_log(void) { ggml_log_set(keep_errors, NULL); }

struct ggml_backend_reg *tg_register(void *entry_point) {
    last_error[0] = 0;
    return ((ggml_backend_reg_t (*)(void))entry_point)();
}

static void *procedure(ggml_backend_t backend, const char *name) {
    return ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(ggml_backend_get_device(backend)), name);
}

struct ggml_threadpool *tg_attach_pool(ggml_backend_t backend, int threads) {
    ggml_threadpool_t (*new_pool)(struct ggml_threadpool_params *) = procedure(backend, "ggml_threadpool_new");
    void (*set_pool)(ggml_backend_t, ggml_threadpool_t) = procedure(backend, "ggml_backend_cpu_set_threadpool");
    void (*set_threads)(ggml_backend_t, int) = procedure(backend, "ggml_backend_set_n_threads");

    struct ggml_threadpool_params params = ggml_threadpool_params_default(threads);
    params.poll = 1;  // by default idle workers spin some 50 times longer, on cores that the host program may want
    ggml_threadpool_t pool = new_pool(&params);
    set_pool(backend, pool);
    set_threads(backend, threads);
    return pool;
}

void tg_free_pool(ggml_backend_t backend, struct ggml_threadpool *pool) {
    void (*free_pool)(ggml_threadpool_t) = procedure(backend, "ggml_threadpool_free");
    free_pool(pool);
}

size_t tg_join_strings(const struct gguf_context *header, int64_t key, char *out) {
    size_t size = 0;
    for (size_t i = 0; i < gguf_get_arr_n(header, key); i++) {
        const char *string = gguf_get_arr_str(header, key, i);
        if (out) strcpy(out + size, string);
        size += strlen(string) + 1;
    }
    return size;
}

void tg_prefer_huge_pages(const struct ggml_tensor *tensor) {
#ifdef MADV_HUGEPAGE
    if (!ggml_backend_buffer_is_host(tensor->buffer)) return;
    const uintptr_t page = 1 << 16, start = (uintptr_t)ggml_backend_buffer_get_base(tensor->buffer);
    const uintptr_t first = (start + page - 1) / page * page,
                    end = start + ggml_backend_buffer_get_size(tensor->buffer);
    if (first + page < end) madvise((void *)first, (end - first) / page * page, MADV_HUGEPAGE);
#endif
}

bool tg_place(ggml_gallocr_t allocator, struct ggml_cgraph *graph, struct ggml_context **contexts, int count) {
    for (int i = 0; i < count; i++)
        for (struct ggml_tensor *x = ggml_get_first_tensor(contexts[i]); x; x = ggml_get_next_tensor(contexts[i], x))
            x->data = NULL, x->buffer = NULL;
    // With a number, CUDA replays a graph without comparing each node. ggml's scheduler counts up from one.
    static _Atomic uint64_t numbers = UINT64_MAX;
    graph->uid = numbers--;
    return ggml_gallocr_reserve(allocator, graph) && ggml_gallocr_alloc_graph(allocator, graph);
}

typedef struct { bool (*should_stop)(void); int64_t due; } Poll;
enum { POLL_MILLISECONDS = 100 };

static bool poll_when_due(void *data) {
    Poll *poll = data;
    if (ggml_time_ms() < poll->due) return false;
    poll->due = ggml_time_ms() + POLL_MILLISECONDS;
    return poll->should_stop();
}

enum ggml_status tg_run(ggml_backend_t backend, ggml_backend_sched_t scheduler, struct ggml_cgraph *graph,
                        struct ggml_tensor **tensors, void **arrays, int inputs, int total, bool (*should_stop)(void),
                        int64_t *microseconds) {
    Poll poll = {should_stop, ggml_time_ms() + POLL_MILLISECONDS};
    ggml_backend_set_abort_callback_t set_callback = procedure(backend, "ggml_backend_set_abort_callback");
    if (set_callback) set_callback(backend, should_stop ? poll_when_due : NULL, &poll);
    for (int i = 0; i < inputs; i++) ggml_backend_tensor_set(tensors[i], arrays[i], 0, ggml_nbytes(tensors[i]));
    const enum ggml_status status = microseconds ? tg_compute_by_node(backend, scheduler, graph, microseconds)
                                    : scheduler  ? ggml_backend_sched_graph_compute(scheduler, graph)
                                                 : ggml_backend_graph_compute(backend, graph);
    if (set_callback) set_callback(backend, NULL, NULL);  // a scheduler may use this backend next
    if (status != GGML_STATUS_SUCCESS) return status;
    for (int i = inputs; i < total; i++) ggml_backend_tensor_get(tensors[i], arrays[i], 0, ggml_nbytes(tensors[i]));
    return status;
}
