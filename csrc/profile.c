// Computes a graph one node at a time, to learn where its time goes.
#include "ggml-impl.h"
#include "shim.h"

typedef struct { int64_t began, *next; } Clock;

static bool note_time(struct ggml_tensor *node, bool is_about_to_run, void *data) {
    Clock *clock = data;
    if (is_about_to_run) clock->began = ggml_time_us();
    else *clock->next++ = ggml_time_us() - clock->began;
    return true;
}

enum ggml_status tg_compute_by_node(ggml_backend_t backend, ggml_backend_sched_t scheduler, struct ggml_cgraph *graph,
                                    int64_t *microseconds) {
    Clock clock = {.next = microseconds};
    enum ggml_status status = GGML_STATUS_SUCCESS;
    if (scheduler) {
        ggml_backend_sched_set_eval_callback(scheduler, note_time, &clock);
        status = ggml_backend_sched_graph_compute(scheduler, graph);
        ggml_backend_sched_set_eval_callback(scheduler, NULL, NULL);
        return status;
    }
    struct ggml_cgraph one = *graph;
    one.n_nodes = 1, one.uid = 0;  // a GPU would take a graph with a known number for the one that it captured
    for (; one.nodes < graph->nodes + graph->n_nodes && status == GGML_STATUS_SUCCESS; one.nodes++) {
        note_time(*one.nodes, true, &clock);
        if (!ggml_op_is_empty((*one.nodes)->op)) status = ggml_backend_graph_compute(backend, &one);
        note_time(*one.nodes, false, &clock);
    }
    return status;
}
