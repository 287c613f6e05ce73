/* quantjit for C99 and for other languages. Its ABI is stable. docs/c_api.md has the conventions;
 * the C++ headers of the same operators document what each option means. */
#ifndef QUANTJIT_C_API_H
#define QUANTJIT_C_API_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C */
#include <stddef.h>
#include <stdint.h>

#include <quantjit/export.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Errors. Each call that can fail returns a status, and then fills `error` unless that is NULL.
 * With QJ_IO_ERROR it also sets `errno`, to 0 if no system call failed. */

typedef int32_t qj_status;
enum {
  QJ_OK,
  QJ_INVALID_ARGUMENT,
  QJ_BAD_INDEX,
  QJ_UNSUPPORTED,
  QJ_OUT_OF_MEMORY,
  QJ_INTERNAL,
  QJ_IO_ERROR,
  QJ_BAD_FILE
};

typedef struct qj_error {
  char message[512];
} qj_error;

/* Such as "0.3.0". */
QUANTJIT_API const char* qj_version(void);
/* Releases with the same number give the same bits. */
QUANTJIT_API int32_t qj_numerics_version(void);

/* Values of the int32_t fields below. The first of each list is the default. As with any C enums,
 * the lists share their numbers, so take each field's value from its own list. */

enum {
  QJ_ISA_DEFAULT,
  QJ_ISA_REFERENCE,
  QJ_ISA_AVX2,
  QJ_ISA_AVX512,
  QJ_ISA_AVX512_VNNI,
  QJ_ISA_NEON,
  QJ_ISA_NEON_DOT,
  QJ_ISA_NEON_I8MM,
  QJ_ISA_AVX_VNNI,
  QJ_ISA_AMX
};
enum { QJ_DEVICE_CPU, QJ_DEVICE_CUDA };
enum { QJ_FLOAT32, QJ_FLOAT16, QJ_BFLOAT16 };
enum { QJ_INT32, QJ_INT64 };
enum { QJ_OVERFLOW_INFINITY, QJ_OVERFLOW_SATURATE };
enum { QJ_ACTIVATION_NONE, QJ_ACTIVATION_RELU, QJ_ACTIVATION_CLAMP };
enum {
  QJ_ROWS_INT8,
  QJ_ROWS_INT4,
  QJ_ROWS_INT2,
  QJ_ROWS_FLOAT16,
  QJ_ROWS_BFLOAT16,
  QJ_ROWS_FLOAT32,
  QJ_ROWS_INT8_INLINE,
  QJ_ROWS_FLOAT8_E4M3,
  QJ_ROWS_FLOAT8_E5M2
};
enum { QJ_LAYOUT_PYTORCH, QJ_LAYOUT_TBE };
enum { QJ_RANGE_MIN_MAX, QJ_RANGE_MIN_ERROR };
enum { QJ_POOL_SUM, QJ_POOL_MEAN, QJ_POOL_MAX, QJ_POOL_NONE };
enum { QJ_OFFSETS_STARTS, QJ_OFFSETS_STARTS_AND_END, QJ_OFFSETS_LENGTHS };
enum { QJ_WEIGHTS_PER_LOOKUP, QJ_WEIGHTS_POSITIONAL };
enum { QJ_PRUNING_NONE, QJ_PRUNING_MINUS_ONE };
enum { QJ_BAD_INDEX_FAIL, QJ_BAD_INDEX_SKIP };
enum { QJ_IDS_ROWS, QJ_IDS_MODULO, QJ_IDS_SIGNED_MODULO };
enum { QJ_LINEAR_INT8, QJ_LINEAR_INT4, QJ_LINEAR_FLOAT16, QJ_LINEAR_BFLOAT16, QJ_LINEAR_FLOAT32 };
enum { QJ_SCALES_PER_CHANNEL, QJ_SCALES_PER_TENSOR };
enum { QJ_SYMMETRIC, QJ_WITH_ZERO_POINTS };
enum { QJ_INT8_ACCURATE, QJ_INT8_BALANCED, QJ_INT8_FAST };
enum { QJ_FIRST_FEATURE_OMIT, QJ_FIRST_FEATURE_PREPEND };
enum { QJ_CHANNELS_FIRST, QJ_CHANNELS_LAST };
enum {
  QJ_MEMORY_DEFAULT,
  QJ_MEMORY_HUGE_PAGES,
  QJ_MEMORY_RESIDENT,
  QJ_MEMORY_PINNED,
  QJ_MEMORY_MAPPED,
  QJ_MEMORY_LIVE
};
enum {
  QJ_ENTRY_TENSOR,
  QJ_ENTRY_TABLE,
  QJ_ENTRY_LINEAR,
  QJ_ENTRY_CONV2D,
  QJ_ENTRY_LOCAL_CONV2D,
  QJ_ENTRY_BATCH_NORM,
  QJ_ENTRY_KEYED_TABLE
};

QUANTJIT_API const char* qj_isa_name(int32_t isa);
QUANTJIT_API int32_t qj_isa_is_available(int32_t isa);
/* `reason` may be NULL. */
QUANTJIT_API qj_status qj_default_isa(int32_t* isa, const char** reason, qj_error* error);

/* Views. A size counts elements. */

typedef struct qj_const_floats {
  const void* data;
  size_t size;
  int32_t type;
} qj_const_floats;

typedef struct qj_floats {
  void* data;
  size_t size;
  int32_t type;
} qj_floats;

typedef struct qj_indices {
  const void* data;
  size_t size;
  int32_t type;
} qj_indices;

typedef struct qj_output_format {
  int32_t type;
  int32_t scale_log2;
  int32_t overflow;
} qj_output_format;

typedef struct qj_activation {
  int32_t kind;
  float min; /* For QJ_ACTIVATION_CLAMP. */
  float max;
} qj_activation;

/* Threads. */

typedef struct qj_executor {
  /* Calls task(task_context, i) for each i below count, on any threads, and waits for them all. */
  void (*parallel_for)(void* context, size_t count, void (*task)(void*, size_t),
                       void* task_context);
  void* context;
} qj_executor;

QUANTJIT_API const qj_executor* qj_default_pool(void);
QUANTJIT_API qj_status qj_set_num_threads(size_t count, qj_error* error);

/* GPUs. A stream is a cudaStream_t. */

typedef struct qj_device {
  int32_t kind;
  int32_t index;
} qj_device;

typedef struct qj_device_status qj_device_status;

/* It fails, and says why, if there is none. */
QUANTJIT_API qj_status qj_cuda_device_count(size_t* count, qj_error* error);
QUANTJIT_API qj_status qj_device_status_create(qj_device device, qj_device_status** status,
                                               qj_error* error);
QUANTJIT_API qj_status qj_device_status_collect(const qj_device_status* status, void* stream,
                                                qj_error* error);
QUANTJIT_API void qj_device_status_free(qj_device_status* status);

/* A struct that starts with `struct_size` can grow. Set that to its sizeof; then zero is the
 * default of every other field, unless a comment says otherwise. A NULL pointer stands for all
 * defaults. */

typedef struct qj_run_options {
  size_t struct_size;
  const qj_executor* executor;
  void* scratch; /* Linear layers, training and searches. */
  size_t scratch_size;
  size_t in_stride;  /* Linear layers and dot interactions. */
  size_t out_stride; /* The same, and lookups. */
  size_t* skipped;   /* Lookups, as are the next two. */
  size_t* skipped_per_table;
  size_t skipped_per_table_size;
  const float* cross_x0; /* Linear layers: if either is set, both hold `cross_size` values. */
  const float* cross_x;
  size_t cross_size;
  const float* first; /* Dot interactions. */
  size_t first_size;
  void* stream;                   /* Plans for a GPU. */
  const qj_device_status* status; /* Lookups and searches on a GPU. */
} qj_run_options;

/* Tables. Each kind of handle has a `free` that takes NULL too. A handle keeps alive whatever it
 * needs of the handles that it was made from. */

typedef struct qj_table qj_table;

typedef struct qj_table_spec {
  size_t struct_size;
  size_t rows;
  size_t dim;
  size_t row_stride;
  int32_t format; /* QJ_ROWS_..., not QJ_FLOAT16 and its like. */
  int32_t layout;
} qj_table_spec;

typedef struct qj_quantize_options {
  size_t struct_size;
  const qj_executor* executor;
  int32_t range;
  int32_t isa;
} qj_quantize_options;

QUANTJIT_API qj_status qj_packed_size(const qj_table_spec* spec, size_t* size, qj_error* error);
QUANTJIT_API qj_status qj_quantize_rows(qj_const_floats weights, const qj_table_spec* spec,
                                        void* packed, size_t packed_size,
                                        const qj_quantize_options* options, qj_error* error);
QUANTJIT_API qj_status qj_table_quantize(qj_const_floats weights, const qj_table_spec* spec,
                                         const qj_quantize_options* options, qj_table** table,
                                         qj_error* error);
/* `packed` is used in place, and must outlive the table and the plans made from it. */
QUANTJIT_API qj_status qj_table_from_packed(const void* packed, size_t packed_size,
                                            const qj_table_spec* spec, qj_table** table,
                                            qj_error* error);
QUANTJIT_API qj_status qj_table_from_packed_on(qj_device device, const void* packed,
                                               size_t packed_size, const qj_table_spec* spec,
                                               qj_table** table, qj_error* error);
QUANTJIT_API qj_status qj_table_to(const qj_table* table, qj_device device, qj_table** copy,
                                   qj_error* error);
QUANTJIT_API qj_status qj_table_pin(const qj_table* table, qj_table** copy, qj_error* error);
QUANTJIT_API qj_status qj_table_clone(const qj_table* table, qj_table** copy, qj_error* error);
/* `range` is ignored. */
QUANTJIT_API qj_status qj_table_dequantize(const qj_table* table, qj_floats out,
                                           const qj_quantize_options* options, qj_error* error);
/* The caller sets `spec->struct_size`. */
QUANTJIT_API qj_status qj_table_get_spec(const qj_table* table, qj_table_spec* spec,
                                         qj_error* error);
QUANTJIT_API qj_status qj_table_huge_page_bytes(const qj_table* table, size_t* bytes,
                                                qj_error* error);
QUANTJIT_API qj_status qj_table_resident_bytes(const qj_table* table, size_t* bytes,
                                               qj_error* error);
QUANTJIT_API void qj_table_free(qj_table* table);

/* Live tables. Their handle is a `qj_table`, which serves wherever a table does. */

typedef struct qj_update_options {
  size_t struct_size;
  const qj_executor* executor;
  int32_t id_mapping; /* QJ_IDS_... */
  int32_t range;
  int32_t isa;
  int32_t reserved;
} qj_update_options;

QUANTJIT_API qj_status qj_live_table_create(const qj_table* table, qj_table** live,
                                            qj_error* error);
QUANTJIT_API qj_status qj_live_table_update(const qj_table* live, qj_indices ids,
                                            qj_const_floats weights,
                                            const qj_update_options* options, qj_error* error);
QUANTJIT_API qj_status qj_live_table_update_packed(const qj_table* live, qj_indices ids,
                                                   const void* packed, size_t packed_size,
                                                   const qj_update_options* options,
                                                   qj_error* error);
/* `names` and `tables` have `count` elements each. A table is NULL if this process does not serve
 * it. */
QUANTJIT_API qj_status qj_apply_delta(const char* path, const char* const* names,
                                      qj_table* const* tables, size_t count, qj_error* error);
QUANTJIT_API qj_status qj_apply_delta_bytes(const void* contents, size_t size,
                                            const char* const* names, qj_table* const* tables,
                                            size_t count, qj_error* error);

/* A checksum of some tables' names and rows, as a string. */
typedef struct qj_rows_version {
  char text[24];
} qj_rows_version;

QUANTJIT_API qj_status qj_tables_rows_version(const char* const* names, qj_table* const* tables,
                                              size_t count, qj_rows_version* version,
                                              qj_error* error);

/* Keyed tables are live tables whose ids are keys, so an update inserts the keys that are new. */

/* `rows` has one row for each key. `default_row` is a table of one row, or NULL. */
QUANTJIT_API qj_status qj_keyed_table_create(qj_indices keys, const qj_table* rows,
                                             const qj_table* default_row, qj_table** keyed,
                                             qj_error* error);
QUANTJIT_API qj_status qj_keyed_table_erase(const qj_table* keyed, qj_indices keys,
                                            qj_error* error);
QUANTJIT_API qj_status qj_keyed_table_size(const qj_table* keyed, size_t* size, qj_error* error);
QUANTJIT_API qj_status qj_keyed_table_contains(const qj_table* keyed, int64_t key, int32_t* found,
                                               qj_error* error);

/* Lookups. A getter returns 0 for a NULL handle. */

typedef struct qj_embedding_bag qj_embedding_bag;
typedef struct qj_collection qj_collection;

typedef struct qj_embedding_bag_options {
  size_t struct_size;
  const int64_t* padding_idx;
  const int32_t* row_map; /* Used in place. */
  size_t row_map_size;
  int32_t mode;
  int32_t offsets;
  int32_t weights;
  int32_t pruning;
  int32_t on_bad_index;
  int32_t isa;
  qj_output_format output;
  int32_t reserved;
  int32_t reserved2;
  int32_t ids;
  qj_device device;
} qj_embedding_bag_options;

typedef struct qj_lookups {
  qj_indices indices;
  qj_indices offsets;
  const float* weights;
  size_t weights_size;
} qj_lookups;

QUANTJIT_API qj_status qj_embedding_bag_create(const qj_table* table,
                                               const qj_embedding_bag_options* options,
                                               qj_embedding_bag** bag, qj_error* error);
QUANTJIT_API qj_status qj_embedding_bag_run(const qj_embedding_bag* bag, const qj_lookups* lookups,
                                            qj_floats out, const qj_run_options* options,
                                            qj_error* error);
QUANTJIT_API size_t qj_embedding_bag_dim(const qj_embedding_bag* bag);
QUANTJIT_API int32_t qj_embedding_bag_isa(const qj_embedding_bag* bag);
QUANTJIT_API void qj_embedding_bag_free(qj_embedding_bag* bag);

QUANTJIT_API qj_status qj_collection_create(qj_embedding_bag* const* bags, size_t count,
                                            qj_collection** collection, qj_error* error);
QUANTJIT_API qj_status qj_collection_run(const qj_collection* collection, const qj_lookups* lookups,
                                         qj_floats out, const qj_run_options* options,
                                         qj_error* error);
QUANTJIT_API size_t qj_collection_dim(const qj_collection* collection);
QUANTJIT_API void qj_collection_free(qj_collection* collection);

/* Linear layers. A bias is NULL or has one value per output. */

typedef struct qj_linear qj_linear;

typedef struct qj_linear_options {
  size_t struct_size;
  size_t inputs; /* Required, as is `outputs`. */
  size_t outputs;
  size_t weight_group;
  size_t activation_group;
  int32_t weight_type; /* QJ_LINEAR_..., not QJ_FLOAT16 and its like. */
  int32_t weight_scales;
  int32_t weight_range;
  int32_t input_scale_log2;
  qj_activation activation;
  qj_output_format output;
  int32_t isa;
  int32_t reserved;
  int32_t int8_mode; /* QJ_INT8_... */
  int32_t reserved2;
  qj_device device;
} qj_linear_options;

typedef struct qj_quantized_weights {
  const int8_t* codes;
  size_t codes_size;
  const float* scales;
  size_t scales_size;
  const int32_t* zero_points;
  size_t zero_points_size;
} qj_quantized_weights;

QUANTJIT_API qj_status qj_linear_create(qj_const_floats weights, const float* bias,
                                        size_t bias_size, const qj_linear_options* options,
                                        qj_linear** layer, qj_error* error);
QUANTJIT_API qj_status qj_linear_from_quantized(const qj_quantized_weights* weights,
                                                const float* bias, size_t bias_size,
                                                const qj_linear_options* options, qj_linear** layer,
                                                qj_error* error);
QUANTJIT_API qj_status qj_linear_run(const qj_linear* layer, qj_const_floats in, size_t rows,
                                     qj_floats out, const qj_run_options* options, qj_error* error);
QUANTJIT_API size_t qj_linear_scratch_size(const qj_linear* layer, size_t rows);
QUANTJIT_API size_t qj_linear_inputs(const qj_linear* layer);
QUANTJIT_API size_t qj_linear_outputs(const qj_linear* layer);
QUANTJIT_API int32_t qj_linear_isa(const qj_linear* layer);
QUANTJIT_API void qj_linear_free(qj_linear* layer);

/* Chains of linear layers; see linear_chain.h. `cross_every` is 0 except for a cross network. */

typedef struct qj_linear_chain qj_linear_chain;

QUANTJIT_API qj_status qj_linear_chain_create(const qj_linear* const* layers, size_t count,
                                              size_t cross_every, qj_linear_chain** chain,
                                              qj_error* error);
QUANTJIT_API qj_status qj_linear_chain_run(const qj_linear_chain* chain, qj_const_floats in,
                                           size_t rows, qj_floats out,
                                           const qj_run_options* options, qj_error* error);
QUANTJIT_API size_t qj_linear_chain_scratch_size(const qj_linear_chain* chain, size_t rows);
QUANTJIT_API void qj_linear_chain_free(qj_linear_chain* chain);

/* Convolutions. One kind of handle serves shared and local filters. */

typedef struct qj_conv2d qj_conv2d;

typedef struct qj_size2d {
  size_t height;
  size_t width;
} qj_size2d;

typedef struct qj_conv2d_options {
  size_t struct_size;
  size_t in_channels; /* Required, as are the next two. */
  size_t out_channels;
  qj_size2d kernel;
  qj_size2d stride; /* Here, and in the next two, 0 means 1. */
  qj_size2d dilation;
  size_t groups;
  size_t padding[4];     /* Top, left, bottom, right. */
  qj_size2d local_image; /* If set, the filters are local, for images of this size. */
  qj_activation activation;
  int32_t isa;
  qj_device device;
} qj_conv2d_options;

QUANTJIT_API qj_status qj_conv2d_create(const float* weights, size_t weights_size,
                                        const float* bias, size_t bias_size,
                                        const qj_conv2d_options* options, qj_conv2d** layer,
                                        qj_error* error);
QUANTJIT_API qj_status qj_conv2d_output_size(const qj_conv2d* layer, qj_size2d image,
                                             qj_size2d* output, qj_error* error);
QUANTJIT_API qj_status qj_conv2d_run(const qj_conv2d* layer, const float* in, size_t in_size,
                                     size_t batch, qj_size2d image, float* out, size_t out_size,
                                     const qj_run_options* options, qj_error* error);
QUANTJIT_API size_t qj_conv2d_in_channels(const qj_conv2d* layer);
QUANTJIT_API size_t qj_conv2d_out_channels(const qj_conv2d* layer);
QUANTJIT_API int32_t qj_conv2d_isa(const qj_conv2d* layer);
QUANTJIT_API void qj_conv2d_free(qj_conv2d* layer);

/* Batch norm. Each array has one element per channel, and all but mean and variance may be NULL. */

typedef struct qj_batch_norm qj_batch_norm;
typedef struct qj_batch_norm_training qj_batch_norm_training;

typedef struct qj_batch_norm_options {
  size_t struct_size;
  size_t channels; /* Required. */
  double eps;      /* 0 stands for 1e-5, unless `eps_is_zero` is set. */
  int32_t layout;
  int32_t type;
  qj_activation activation;
  int32_t isa;
  qj_device device;
  int32_t eps_is_zero;
  int32_t reserved;
} qj_batch_norm_options;

typedef struct qj_batch_norm_parameters {
  const float* mean;
  const float* variance;
  const float* weight;
  const float* bias;
} qj_batch_norm_parameters;

typedef struct qj_moments {
  uint64_t count;
  double mean;
  double squared_deviations;
} qj_moments;

typedef struct qj_training_step {
  size_t struct_size;
  const float* weight;
  const float* bias;
  float* running_mean;
  float* running_variance;
  double momentum; /* 0 stands for 0.1, unless `momentum_is_zero` is set. */
  double* mean;
  double* inverse_deviation;
  const qj_moments* moments;
  int32_t momentum_is_zero;
  int32_t reserved;
} qj_training_step;

QUANTJIT_API qj_status qj_batch_norm_create(const qj_batch_norm_parameters* parameters,
                                            const qj_batch_norm_options* options,
                                            qj_batch_norm** layer, qj_error* error);
QUANTJIT_API qj_status qj_batch_norm_run(const qj_batch_norm* layer, qj_const_floats in,
                                         size_t batch, size_t spatial, qj_floats out,
                                         const qj_run_options* options, qj_error* error);
QUANTJIT_API size_t qj_batch_norm_channels(const qj_batch_norm* layer);
QUANTJIT_API int32_t qj_batch_norm_isa(const qj_batch_norm* layer);
QUANTJIT_API void qj_batch_norm_free(qj_batch_norm* layer);
/* Of the options it reads `channels` and `eps`. */
QUANTJIT_API qj_status qj_fold_batch_norm(const qj_batch_norm_parameters* parameters,
                                          const qj_batch_norm_options* options, float* weights,
                                          size_t weights_size, float* bias, qj_error* error);

QUANTJIT_API qj_status qj_batch_norm_training_create(const qj_batch_norm_options* options,
                                                     qj_batch_norm_training** layer,
                                                     qj_error* error);
QUANTJIT_API qj_status qj_batch_norm_training_run(const qj_batch_norm_training* layer,
                                                  qj_const_floats in, size_t batch, size_t spatial,
                                                  qj_floats out, const qj_training_step* step,
                                                  const qj_run_options* options, qj_error* error);
QUANTJIT_API qj_status qj_batch_norm_training_accumulate(const qj_batch_norm_training* layer,
                                                         qj_const_floats in, size_t batch,
                                                         size_t spatial, qj_moments* moments,
                                                         const qj_run_options* options,
                                                         qj_error* error);
QUANTJIT_API size_t qj_batch_norm_training_scratch_size(const qj_batch_norm_training* layer);
QUANTJIT_API int32_t qj_batch_norm_training_isa(const qj_batch_norm_training* layer);
QUANTJIT_API void qj_batch_norm_training_free(qj_batch_norm_training* layer);
QUANTJIT_API qj_moments qj_moments_merge(qj_moments first, qj_moments second);

/* Exact top-k search in a table. */

typedef struct qj_top_k qj_top_k;

typedef struct qj_top_k_options {
  size_t struct_size;
  int32_t isa;
  int32_t reserved;
  qj_device device;
} qj_top_k_options;

enum { QJ_MASK_BYTES, QJ_MASK_BITS };

typedef struct qj_search {
  size_t struct_size;
  qj_const_floats queries; /* Required, as are `batch` and `k`. */
  size_t batch;
  size_t k;
  const void* allow;
  size_t allow_size; /* In bytes. */
  int32_t allow_format;
  int32_t reserved;
  qj_indices exclude;
  qj_indices exclude_offsets;
  const qj_indices* allow_keys; /* For a keyed table. NULL allows all keys. */
  int32_t allows_keys_per_query;
  int32_t reserved2;
} qj_search;

QUANTJIT_API qj_status qj_top_k_create(const qj_table* table, const qj_top_k_options* options,
                                       qj_top_k** plan, qj_error* error);
/* `scores` and `rows` both have room for `size` results. */
QUANTJIT_API qj_status qj_top_k_run(const qj_top_k* plan, const qj_search* search, float* scores,
                                    int64_t* rows, size_t size, const qj_run_options* options,
                                    qj_error* error);
/* Of the options, only the executor counts. */
QUANTJIT_API qj_status qj_top_k_scratch_size(const qj_top_k* plan, const qj_search* search,
                                             const qj_run_options* options, size_t* size,
                                             qj_error* error);
QUANTJIT_API int32_t qj_top_k_isa(const qj_top_k* plan);
QUANTJIT_API void qj_top_k_free(qj_top_k* plan);

/* Dot interactions. */

typedef struct qj_dot_interaction qj_dot_interaction;

typedef struct qj_dot_interaction_options {
  size_t struct_size;
  size_t features; /* Required, as is `dim`. */
  size_t dim;
  int32_t first_feature;
  int32_t isa;
  qj_device device;
} qj_dot_interaction_options;

QUANTJIT_API qj_status qj_dot_interaction_create(const qj_dot_interaction_options* options,
                                                 qj_dot_interaction** plan, qj_error* error);
QUANTJIT_API qj_status qj_dot_interaction_run(const qj_dot_interaction* plan, const float* in,
                                              size_t in_size, size_t batch, float* out,
                                              size_t out_size, const qj_run_options* options,
                                              qj_error* error);
QUANTJIT_API size_t qj_dot_interaction_outputs(const qj_dot_interaction* plan);
QUANTJIT_API int32_t qj_dot_interaction_isa(const qj_dot_interaction* plan);
QUANTJIT_API void qj_dot_interaction_free(qj_dot_interaction* plan);

/* Model files. */

typedef struct qj_model qj_model;
typedef struct qj_model_writer qj_model_writer;

typedef struct qj_load_options {
  size_t struct_size;
  int32_t memory;
  int32_t isa;
  const int32_t* on_bad_index; /* NULL keeps what was saved, here and in `ids`. */
  const int32_t* ids;
  qj_device device;
} qj_load_options;

/* Its pointers last as long as the model. */
typedef struct qj_model_entry {
  size_t struct_size;
  const char* name;
  const char* format;
  const size_t* shape;
  size_t dimensions;
  size_t bytes;
  int32_t kind;
  int32_t reserved;
} qj_model_entry;

QUANTJIT_API qj_status qj_model_open(const char* path, qj_model** model, qj_error* error);
QUANTJIT_API size_t qj_model_entry_count(const qj_model* model);
/* NULL if the key is missing. The text lasts as long as the model. */
QUANTJIT_API const char* qj_model_metadata(const qj_model* model, const char* key);
/* The caller sets `entry->struct_size`. */
QUANTJIT_API qj_status qj_model_get_entry(const qj_model* model, size_t index,
                                          qj_model_entry* entry, qj_error* error);
QUANTJIT_API qj_status qj_model_read_floats(const qj_model* model, const char* name, float* out,
                                            size_t out_size, qj_error* error);
QUANTJIT_API qj_status qj_model_read_integers(const qj_model* model, const char* name, int64_t* out,
                                              size_t out_size, qj_error* error);
/* A copy of any plain tensor. The bytes last as long as the model, and may be unaligned. */
QUANTJIT_API qj_status qj_model_get_bytes(const qj_model* model, const char* name,
                                          const uint8_t** bytes, size_t* size, qj_error* error);
QUANTJIT_API qj_status qj_model_load_table(const qj_model* model, const char* name,
                                           const qj_load_options* options, qj_table** table,
                                           qj_error* error);
QUANTJIT_API qj_status qj_model_load_embedding_bag(const qj_model* model, const char* name,
                                                   const qj_load_options* options,
                                                   qj_embedding_bag** bag, qj_error* error);
QUANTJIT_API qj_status qj_model_load_linear(const qj_model* model, const char* name,
                                            const qj_load_options* options, qj_linear** layer,
                                            qj_error* error);
QUANTJIT_API qj_status qj_model_load_conv2d(const qj_model* model, const char* name,
                                            const qj_load_options* options, qj_conv2d** layer,
                                            qj_error* error);
QUANTJIT_API qj_status qj_model_load_batch_norm(const qj_model* model, const char* name,
                                                const qj_load_options* options,
                                                qj_batch_norm** layer, qj_error* error);
QUANTJIT_API void qj_model_free(qj_model* model);

QUANTJIT_API qj_status qj_model_writer_create(qj_model_writer** writer, qj_error* error);
QUANTJIT_API qj_status qj_model_writer_add_table(qj_model_writer* writer, const char* name,
                                                 const qj_table* table, qj_error* error);
QUANTJIT_API qj_status qj_model_writer_add_embedding_bag(qj_model_writer* writer, const char* name,
                                                         const qj_embedding_bag* bag,
                                                         qj_error* error);
QUANTJIT_API qj_status qj_model_writer_add_linear(qj_model_writer* writer, const char* name,
                                                  const qj_linear* layer, qj_error* error);
QUANTJIT_API qj_status qj_model_writer_add_conv2d(qj_model_writer* writer, const char* name,
                                                  const qj_conv2d* layer, qj_error* error);
QUANTJIT_API qj_status qj_model_writer_add_batch_norm(qj_model_writer* writer, const char* name,
                                                      const qj_batch_norm* layer, qj_error* error);
QUANTJIT_API qj_status qj_model_writer_add_integers(qj_model_writer* writer, const char* name,
                                                    qj_indices values, const size_t* shape,
                                                    size_t dimensions, qj_error* error);
QUANTJIT_API qj_status qj_model_writer_add_floats(qj_model_writer* writer, const char* name,
                                                  qj_const_floats values, const size_t* shape,
                                                  size_t dimensions, qj_error* error);
/* `dtype` is as safetensors spells it, such as "F64". The bytes are copied. */
QUANTJIT_API qj_status qj_model_writer_add_bytes(qj_model_writer* writer, const char* name,
                                                 const char* dtype, const uint8_t* bytes,
                                                 size_t size, const size_t* shape,
                                                 size_t dimensions, qj_error* error);
QUANTJIT_API qj_status qj_model_writer_save(const qj_model_writer* writer, const char* path,
                                            qj_error* error);
QUANTJIT_API void qj_model_writer_free(qj_model_writer* writer);

/* Deltas from a trainer, and the way back to a file's rows. */

typedef struct qj_delta_writer qj_delta_writer;

QUANTJIT_API qj_status qj_delta_writer_create(const qj_model* base, qj_delta_writer** writer,
                                              qj_error* error);
QUANTJIT_API qj_status qj_delta_writer_update(qj_delta_writer* writer, const char* table,
                                              qj_indices ids, qj_const_floats weights,
                                              const qj_update_options* options, qj_error* error);
QUANTJIT_API qj_status qj_delta_writer_erase(qj_delta_writer* writer, const char* table,
                                             qj_indices keys, qj_error* error);
QUANTJIT_API qj_status qj_delta_writer_update_default(qj_delta_writer* writer, const char* table,
                                                      qj_const_floats weights,
                                                      const qj_update_options* options,
                                                      qj_error* error);
/* `version` may be NULL. */
QUANTJIT_API qj_status qj_delta_writer_write(qj_delta_writer* writer, const char* path,
                                             qj_rows_version* version, qj_error* error);
QUANTJIT_API void qj_delta_writer_free(qj_delta_writer* writer);

QUANTJIT_API qj_status qj_model_restore(const qj_model* model, const char* const* names,
                                        qj_table* const* tables, size_t count, qj_error* error);
QUANTJIT_API qj_status qj_model_rows_version(const qj_model* model, qj_rows_version* version,
                                             qj_error* error);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
