// The part of ggml's interface that Python calls. Only cffi reads this file; the compiler checks it against ggml.

enum ggml_type { GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_I8, GGML_TYPE_I32, GGML_TYPE_COUNT, ... };
enum ggml_prec { GGML_PREC_F32, GGML_PREC_BF16, ... };
enum ggml_status { GGML_STATUS_SUCCESS, GGML_STATUS_ALLOC_FAILED, ... };
struct ggml_tensor { enum ggml_type type; int64_t ne[4]; size_t nb[4]; size_t view_offs; ...; };
struct ggml_init_params { size_t mem_size; void *mem_buffer; bool no_alloc; };
struct ggml_type_traits { void (*to_float)(const void *, float *, int64_t); ...; };

// Types
const char *ggml_type_name(enum ggml_type);
int64_t ggml_blck_size(enum ggml_type);
size_t ggml_row_size(enum ggml_type, int64_t);
const struct ggml_type_traits *ggml_get_type_traits(enum ggml_type);
size_t ggml_quantize_chunk(enum ggml_type, const float *, void *, int64_t, int64_t, int64_t, const float *);

// Contexts, tensors and graphs
struct ggml_context *ggml_init(struct ggml_init_params);
void ggml_free(struct ggml_context *);
size_t ggml_tensor_overhead(void);
size_t ggml_graph_overhead_custom(size_t, bool);
struct ggml_tensor *ggml_new_tensor_4d(struct ggml_context *, enum ggml_type, int64_t, int64_t, int64_t, int64_t);
struct ggml_tensor *ggml_get_first_tensor(const struct ggml_context *);
struct ggml_tensor *ggml_get_next_tensor(const struct ggml_context *, struct ggml_tensor *);
const char *ggml_get_name(const struct ggml_tensor *);
struct ggml_tensor *ggml_set_name(struct ggml_tensor *, const char *);
int ggml_n_dims(const struct ggml_tensor *);
size_t ggml_nbytes(const struct ggml_tensor *);
bool ggml_is_contiguous(const struct ggml_tensor *);
void ggml_set_input(struct ggml_tensor *);
void ggml_set_output(struct ggml_tensor *);
bool ggml_prec_set_acc(struct ggml_tensor *, enum ggml_prec);
struct ggml_cgraph *ggml_new_graph_custom(struct ggml_context *, size_t, bool);
void ggml_build_forward_expand(struct ggml_cgraph *, struct ggml_tensor *);
int ggml_graph_size(struct ggml_cgraph *);
int ggml_graph_n_nodes(struct ggml_cgraph *);
struct ggml_tensor **ggml_graph_nodes(struct ggml_cgraph *);
const char *ggml_op_desc(const struct ggml_tensor *);

// Operations
struct ggml_tensor *ggml_add(struct ggml_context *, struct ggml_tensor *, struct ggml_tensor *);
struct ggml_tensor *ggml_sub(struct ggml_context *, struct ggml_tensor *, struct ggml_tensor *);
struct ggml_tensor *ggml_mul(struct ggml_context *, struct ggml_tensor *, struct ggml_tensor *);
struct ggml_tensor *ggml_div(struct ggml_context *, struct ggml_tensor *, struct ggml_tensor *);
struct ggml_tensor *ggml_mul_mat(struct ggml_context *, struct ggml_tensor *, struct ggml_tensor *);
struct ggml_tensor *ggml_get_rows(struct ggml_context *, struct ggml_tensor *, struct ggml_tensor *);
struct ggml_tensor *ggml_concat(struct ggml_context *, struct ggml_tensor *, struct ggml_tensor *, int);
struct ggml_tensor *ggml_cont(struct ggml_context *, struct ggml_tensor *);
struct ggml_tensor *ggml_relu(struct ggml_context *, struct ggml_tensor *);
struct ggml_tensor *ggml_silu(struct ggml_context *, struct ggml_tensor *);
struct ggml_tensor *ggml_gelu_erf(struct ggml_context *, struct ggml_tensor *);
struct ggml_tensor *ggml_sigmoid(struct ggml_context *, struct ggml_tensor *);
struct ggml_tensor *ggml_tanh(struct ggml_context *, struct ggml_tensor *);
struct ggml_tensor *ggml_sqrt(struct ggml_context *, struct ggml_tensor *);
struct ggml_tensor *ggml_floor(struct ggml_context *, struct ggml_tensor *);
struct ggml_tensor *ggml_step(struct ggml_context *, struct ggml_tensor *);
struct ggml_tensor *ggml_soft_max(struct ggml_context *, struct ggml_tensor *);
struct ggml_tensor *ggml_sum_rows(struct ggml_context *, struct ggml_tensor *);
struct ggml_tensor *ggml_argmax(struct ggml_context *, struct ggml_tensor *);
struct ggml_tensor *ggml_top_k(struct ggml_context *, struct ggml_tensor *, int);
struct ggml_tensor *ggml_clamp(struct ggml_context *, struct ggml_tensor *, float, float);
struct ggml_tensor *ggml_set_rows(struct ggml_context *, struct ggml_tensor *, struct ggml_tensor *,
                                  struct ggml_tensor *);
struct ggml_tensor *ggml_norm(struct ggml_context *, struct ggml_tensor *, float);
struct ggml_tensor *ggml_rms_norm(struct ggml_context *, struct ggml_tensor *, float);
#define GGML_ROPE_TYPE_NEOX ...
struct ggml_tensor *ggml_rope_ext(struct ggml_context *, struct ggml_tensor *, struct ggml_tensor *,
                                  struct ggml_tensor *, int, int, int, float, float, float, float, float, float);
struct ggml_tensor *ggml_scale_bias(struct ggml_context *, struct ggml_tensor *, float, float);
struct ggml_tensor *ggml_cast(struct ggml_context *, struct ggml_tensor *, enum ggml_type);
struct ggml_tensor *ggml_permute(struct ggml_context *, struct ggml_tensor *, int, int, int, int);
struct ggml_tensor *ggml_repeat_4d(struct ggml_context *, struct ggml_tensor *, int64_t, int64_t, int64_t, int64_t);
struct ggml_tensor *ggml_reshape_4d(struct ggml_context *, struct ggml_tensor *, int64_t, int64_t, int64_t, int64_t);
struct ggml_tensor *ggml_view_1d(struct ggml_context *, struct ggml_tensor *, int64_t, size_t);
struct ggml_tensor *ggml_view_4d(struct ggml_context *, struct ggml_tensor *, int64_t, int64_t, int64_t, int64_t,
                                 size_t, size_t, size_t, size_t);
struct ggml_tensor *ggml_pad_ext(struct ggml_context *, struct ggml_tensor *, int, int, int, int, int, int, int, int);
struct ggml_tensor *ggml_conv_2d_dw_direct(struct ggml_context *, struct ggml_tensor *, struct ggml_tensor *,
                                           int, int, int, int, int, int);
struct ggml_tensor *ggml_im2col(struct ggml_context *, struct ggml_tensor *, struct ggml_tensor *,
                                int, int, int, int, int, int, bool, enum ggml_type);
struct ggml_tensor *ggml_flash_attn_ext(struct ggml_context *, struct ggml_tensor *, struct ggml_tensor *,
                                        struct ggml_tensor *, struct ggml_tensor *, float, float, float);
struct ggml_tensor *ggml_cpy(struct ggml_context *, struct ggml_tensor *, struct ggml_tensor *);
struct ggml_tensor *ggml_custom_4d(struct ggml_context *, enum ggml_type, int64_t, int64_t, int64_t, int64_t,
                                   struct ggml_tensor **, int, void (*)(struct ggml_tensor *, int, int, void *),
                                   int, void *);

// Backends and their memory
enum ggml_backend_dev_type { GGML_BACKEND_DEVICE_TYPE_GPU, ... };
size_t ggml_backend_reg_dev_count(struct ggml_backend_reg *);
enum ggml_backend_dev_type ggml_backend_dev_type(struct ggml_backend_device *);
bool ggml_backend_supports_op(struct ggml_backend *, const struct ggml_tensor *);
struct ggml_backend_device *ggml_backend_reg_dev_get(struct ggml_backend_reg *, size_t);
const char *ggml_backend_dev_description(struct ggml_backend_device *);
void ggml_backend_dev_memory(struct ggml_backend_device *, size_t *, size_t *);
struct ggml_backend *ggml_backend_dev_init(struct ggml_backend_device *, const char *);
void ggml_backend_free(struct ggml_backend *);
struct ggml_backend_buffer_type *ggml_backend_get_default_buffer_type(struct ggml_backend *);
struct ggml_backend_buffer *ggml_backend_cpu_buffer_from_ptr(void *, size_t);
struct ggml_backend_buffer *ggml_backend_buft_alloc_buffer(struct ggml_backend_buffer_type *, size_t);
size_t ggml_backend_buft_get_alloc_size(struct ggml_backend_buffer_type *, const struct ggml_tensor *);
size_t ggml_backend_buft_get_alignment(struct ggml_backend_buffer_type *);
void *ggml_backend_buffer_get_base(struct ggml_backend_buffer *);
void ggml_backend_tensor_set(struct ggml_tensor *, const void *, size_t, size_t);
void ggml_backend_tensor_memset(struct ggml_tensor *, uint8_t, size_t, size_t);
void ggml_backend_buffer_free(struct ggml_backend_buffer *);
enum ggml_status ggml_backend_tensor_alloc(struct ggml_backend_buffer *, struct ggml_tensor *, void *);
struct ggml_gallocr *ggml_gallocr_new(struct ggml_backend_buffer_type *);
void ggml_gallocr_free(struct ggml_gallocr *);
size_t ggml_gallocr_get_buffer_size(struct ggml_gallocr *, int);
struct ggml_backend_sched *ggml_backend_sched_new(struct ggml_backend **, struct ggml_backend_buffer_type **, int,
                                                  size_t, bool, bool);
void ggml_backend_sched_free(struct ggml_backend_sched *);
bool ggml_backend_sched_alloc_graph(struct ggml_backend_sched *, struct ggml_cgraph *);
size_t ggml_backend_sched_get_buffer_size(struct ggml_backend_sched *, struct ggml_backend *);

// GGUF
enum gguf_type {
    GGUF_TYPE_UINT8, GGUF_TYPE_INT8, GGUF_TYPE_UINT16, GGUF_TYPE_INT16, GGUF_TYPE_UINT32, GGUF_TYPE_INT32,
    GGUF_TYPE_UINT64, GGUF_TYPE_INT64, GGUF_TYPE_FLOAT32, GGUF_TYPE_FLOAT64, GGUF_TYPE_BOOL, GGUF_TYPE_STRING,
    GGUF_TYPE_ARRAY, ...
};
struct gguf_init_params { bool no_alloc; struct ggml_context **ctx; };
struct gguf_context *gguf_init_from_file(const char *, struct gguf_init_params);
void gguf_free(struct gguf_context *);
size_t gguf_get_data_offset(const struct gguf_context *);
size_t gguf_get_tensor_offset(const struct gguf_context *, int64_t);
int64_t gguf_get_n_kv(const struct gguf_context *);
const char *gguf_get_key(const struct gguf_context *, int64_t);
enum gguf_type gguf_get_kv_type(const struct gguf_context *, int64_t);
enum gguf_type gguf_get_arr_type(const struct gguf_context *, int64_t);
const char *gguf_get_val_str(const struct gguf_context *, int64_t);
const void *gguf_get_val_data(const struct gguf_context *, int64_t);
size_t gguf_get_arr_n(const struct gguf_context *, int64_t);
const void *gguf_get_arr_data(const struct gguf_context *, int64_t);

// Ours, written in Python
extern "Python" bool run_signal_handlers(void);
