/* Every operator through the C API, from C99. */
#include <quantjit/c_api.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define IN(array) ((qj_const_floats){array, COUNT(array), QJ_FLOAT32})
#define OUT(array) ((qj_floats){array, COUNT(array), QJ_FLOAT32})
#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == QJ_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(error.message, words) != NULL)

static qj_error error;
static const char* const kPath = "c_api_test.safetensors";

static void check(int condition, const char* text, int line) {
  if (condition) return;
  fprintf(stderr, "line %d: %s\nlast error: %s\n", line, text, error.message);
  exit(1);
}

static void run_and_count(void* context, size_t count, void (*task)(void*, size_t),
                          void* task_context) {
  *(size_t*)context += count;
  while (count-- > 0) task(task_context, count);
}

static qj_table* make_table(void) {
  const float weights[] = {0, 255, 255, 510};
  const qj_table_spec spec = {.struct_size = sizeof spec, .rows = 2, .dim = 2};
  qj_table* table = NULL;
  OK(qj_table_quantize(IN(weights), &spec, NULL, &table, &error));
  return table;
}

static void test_tables(void) {
  const float weights[] = {0, 15, 15, 0};
  qj_table_spec spec = {.struct_size = sizeof spec, .rows = 2, .dim = 2, .format = QJ_ROWS_INT4};
  unsigned char packed[10];
  float values[4];
  size_t size = 0;
  qj_table* table = NULL;
  qj_table* copy = NULL;
  OK(qj_packed_size(&spec, &size, &error));
  CHECK(size == sizeof packed);
  OK(qj_quantize_rows(IN(weights), &spec, packed, size, NULL, &error));
  FAILS(qj_table_from_packed(packed, 9, &spec, &table, &error), QJ_INVALID_ARGUMENT, "too short");
  OK(qj_table_from_packed(packed, size, &spec, &table, &error));
  OK(qj_table_clone(table, &copy, &error));
  OK(qj_table_dequantize(copy, OUT(values), NULL, &error));
  OK(qj_table_get_spec(copy, &spec, &error));
  OK(qj_table_huge_page_bytes(copy, &size, &error));
  CHECK(values[1] == 15 && values[3] == 0 && spec.row_stride == 5 && size <= sizeof packed);
  qj_table_free(table);
  qj_table_free(copy);
}

static void test_live_tables(void) {
  const float weights[] = {0, 1, 2, 3, 4, 5};
  const float row[] = {7, 8};
  const int64_t ids[] = {3, 4};
  const qj_table_spec spec = {
      .struct_size = sizeof spec, .rows = 3, .dim = 2, .format = QJ_ROWS_FLOAT32};
  const qj_update_options raw = {.struct_size = sizeof raw, .id_mapping = QJ_IDS_MODULO};
  const qj_embedding_bag_options options = {
      .struct_size = sizeof options, .mode = QJ_POOL_NONE, .ids = QJ_IDS_MODULO};
  const qj_lookups lookups = {{ids, 2, QJ_INT64}};
  const qj_indices first = {ids, 1, QJ_INT64};
  const char* const names[] = {"t"};
  size_t size = 9;
  const qj_run_options run = {
      .struct_size = sizeof run, .skipped_per_table = &size, .skipped_per_table_size = 1};
  float out[4];
  qj_table* fixed = NULL;
  qj_table* live = NULL;
  qj_embedding_bag* bag = NULL;
  OK(qj_table_quantize(IN(weights), &spec, NULL, &fixed, &error));
  OK(qj_live_table_create(fixed, &live, &error));
  OK(qj_embedding_bag_create(live, &options, &bag, &error));
  OK(qj_apply_delta(QUANTJIT_TEST_DATA "/delta1.safetensors", names, &live, 1, &error));
  FAILS(qj_live_table_update(fixed, first, IN(row), &raw, &error), QJ_INVALID_ARGUMENT, "not live");
  FAILS(qj_live_table_update(live, first, IN(row), NULL, &error), QJ_BAD_INDEX, "is 3");
  OK(qj_live_table_update(live, first, IN(row), &raw, &error));
  OK(qj_embedding_bag_run(bag, &lookups, OUT(out), &run, &error));
  CHECK(out[1] == 8 && out[3] == -2 && size == 0);
  OK(qj_live_table_update_packed(live, first, &weights[4], sizeof row, &raw, &error));
  OK(qj_table_resident_bytes(live, &size, &error));
  qj_table_free(fixed);
  qj_table_free(live);
  OK(qj_embedding_bag_run(bag, &lookups, OUT(out), NULL, &error));
  CHECK(out[1] == 5 && size == sizeof weights);
  qj_embedding_bag_free(bag);
}

static void test_float8_rows(void) {
  qj_table_spec spec = {
      .struct_size = sizeof spec, .rows = 1, .dim = 2, .format = QJ_ROWS_FLOAT8_E4M3};
  const float weights[] = {9, 1000};
  const int32_t zero[] = {0};
  const qj_lookups lookups = {.indices = {zero, 1, QJ_INT32}, .offsets = {zero, 1, QJ_INT32}};
  float out[2];
  qj_table* table = NULL;
  qj_embedding_bag* bag = NULL;
  FAILS(qj_table_quantize(IN(weights), &spec, NULL, &table, &error), QJ_INVALID_ARGUMENT,
        "float8_e4m3: column 1 is 1000");
  spec.format = QJ_ROWS_FLOAT8_E5M2;
  OK(qj_table_quantize(IN(weights), &spec, NULL, &table, &error));
  OK(qj_embedding_bag_create(table, NULL, &bag, &error));
  OK(qj_embedding_bag_run(bag, &lookups, OUT(out), NULL, &error));
  CHECK(out[0] == 8 && out[1] == 1024);
  qj_embedding_bag_free(bag);
  qj_table_free(table);
}

static void test_inline_rows(void) {
  qj_table_spec spec = {
      .struct_size = sizeof spec, .rows = 1, .dim = 34, .format = QJ_ROWS_INT8_INLINE};
  /* The scale is 1 and the bias 0, so the values after the first 32 are exact. */
  const float weights[34] = {[32] = 255, [33] = 7};
  const int32_t zeros[] = {0, 0};
  const qj_lookups lookups = {.indices = {zeros, 2, QJ_INT32}, .offsets = {zeros, 1, QJ_INT32}};
  float out[34];
  size_t size = 0;
  qj_table* table = NULL;
  qj_embedding_bag* bag = NULL;
  OK(qj_packed_size(&spec, &size, &error));
  OK(qj_table_quantize(IN(weights), &spec, NULL, &table, &error));
  OK(qj_table_get_spec(table, &spec, &error));
  CHECK(size == 34 && spec.row_stride == 34 && spec.format == QJ_ROWS_INT8_INLINE);
  OK(qj_embedding_bag_create(table, NULL, &bag, &error));
  OK(qj_embedding_bag_run(bag, &lookups, OUT(out), NULL, &error));
  CHECK(out[0] == 0 && out[32] == 510 && out[33] == 14);
  spec.dim = 31;
  FAILS(qj_packed_size(&spec, &size, &error), QJ_INVALID_ARGUMENT, "needs at least 32");
  qj_embedding_bag_free(bag);
  qj_table_free(table);
}

static void test_lookups(qj_model_writer* writer) {
  const int64_t padding = 0;
  const qj_embedding_bag_options options = {.struct_size = sizeof options,
                                            .padding_idx = &padding,
                                            .mode = QJ_POOL_MEAN,
                                            .offsets = QJ_OFFSETS_LENGTHS};
  int64_t indices[] = {0, 1, 1};
  const int32_t lengths[] = {2, 1};
  const qj_lookups lookups = {.indices = {indices, 3, QJ_INT64}, .offsets = {lengths, 2, QJ_INT32}};
  float out[4];
  qj_table* table = make_table();
  qj_embedding_bag* bags[2] = {NULL, NULL};
  qj_collection* both = NULL;
  OK(qj_embedding_bag_create(table, &options, &bags[0], &error));
  OK(qj_model_writer_add_table(writer, "table", table, &error));
  OK(qj_model_writer_add_embedding_bag(writer, "bag", bags[0], &error));
  qj_table_free(table);
  OK(qj_embedding_bag_run(bags[0], &lookups, OUT(out), NULL, &error));
  CHECK(out[0] == 255 && out[3] == 510 && qj_embedding_bag_dim(bags[0]) == 2);
  FAILS(qj_collection_create(bags, 2, &both, &error), QJ_INVALID_ARGUMENT, "handle is null");
  bags[1] = bags[0];
  OK(qj_collection_create(bags, 2, &both, &error));
  qj_embedding_bag_free(bags[0]);
  indices[2] = 5000;
  FAILS(qj_collection_run(both, &lookups, OUT(out), NULL, &error), QJ_BAD_INDEX,
        "table 1, bag 0: index 5000");
  CHECK(qj_collection_run(both, NULL, OUT(out), NULL, NULL) == QJ_INVALID_ARGUMENT &&
        qj_collection_dim(both) == 4);
  qj_collection_free(both);
}

static void test_linear(qj_model_writer* writer) {
  const int8_t codes[] = {127, 127, -1, -1};
  const float scale[] = {1};
  const float in[] = {255, 255};
  const qj_quantized_weights weights = {
      .codes = codes, .codes_size = 4, .scales = scale, .scales_size = 1};
  const qj_linear_options options = {.struct_size = sizeof options,
                                     .inputs = 2,
                                     .outputs = 2,
                                     .activation = {QJ_ACTIVATION_RELU},
                                     .isa = QJ_ISA_REFERENCE};
  float out[2];
  qj_linear* layer = NULL;
  OK(qj_linear_from_quantized(&weights, NULL, 0, &options, &layer, &error));
  OK(qj_linear_run(layer, IN(in), 1, OUT(out), NULL, &error));
  CHECK(out[0] == 64770 && out[1] == 0 && qj_linear_isa(layer) == QJ_ISA_REFERENCE);
  OK(qj_model_writer_add_linear(writer, "linear", layer, &error));
  const qj_linear* twice[] = {layer, layer};
  qj_linear_chain* chain = NULL;
  FAILS(qj_linear_chain_create(twice, 2, 3, &chain, &error), QJ_INVALID_ARGUMENT, "cross_every");
  OK(qj_linear_chain_create(twice, 2, 0, &chain, &error));
  qj_linear_free(layer);
  OK(qj_linear_chain_run(chain, IN(in), 1, OUT(out), NULL, &error));
  CHECK(out[0] == 127 * 64770 && out[1] == 0 && qj_linear_chain_scratch_size(chain, 1) > 0);
  qj_linear_chain_free(chain);
  FAILS(qj_linear_create(IN(in), NULL, 0, &options, &layer, &error), QJ_INVALID_ARGUMENT,
        "holds 2");
  CHECK(layer == NULL);

  qj_linear_options fast = options;
  fast.int8_mode = QJ_INT8_FAST;
  const float uneven[] = {127, 0.4F}; /* With 7 bits the second rounds to 0, and with 8 to 0.5. */
  OK(qj_linear_from_quantized(&weights, NULL, 0, &fast, &layer, &error));
  OK(qj_linear_run(layer, IN(uneven), 1, OUT(out), NULL, &error));
  CHECK(out[0] == 127 * 127);
  qj_linear_free(layer);
  fast.reserved2 = 1;
  FAILS(qj_linear_from_quantized(&weights, NULL, 0, &fast, &layer, &error), QJ_UNSUPPORTED,
        "lacks");
}

static void test_interaction_and_cross(void) {
  const float in[] = {1, 2, 3};
  const float first[] = {5};
  const qj_dot_interaction_options options = {
      .struct_size = sizeof options, .features = 3, .dim = 1};
  const qj_linear_options shape = {
      .struct_size = sizeof shape, .inputs = 1, .outputs = 3, .weight_type = QJ_LINEAR_FLOAT32};
  const qj_run_options run = {.struct_size = sizeof run,
                              .cross_x0 = in,
                              .cross_x = in,
                              .cross_size = 3,
                              .first = first,
                              .first_size = 1};
  float out[3];
  qj_dot_interaction* plan = NULL;
  qj_linear* layer = NULL;
  OK(qj_dot_interaction_create(&options, &plan, &error));
  OK(qj_dot_interaction_run(plan, in, 2, 1, out, qj_dot_interaction_outputs(plan), &run, &error));
  CHECK(out[0] == 5 && out[1] == 10 && out[2] == 2 &&
        qj_isa_is_available(qj_dot_interaction_isa(plan)));
  OK(qj_linear_create(IN(in), NULL, 0, &shape, &layer, &error));
  OK(qj_linear_run(layer, IN(first), 1, OUT(out), &run, &error));
  CHECK(out[0] == 6 && out[2] == 48);
  qj_dot_interaction_free(plan);
  qj_linear_free(layer);
}

static void test_executors(void) {
  static float weights[1024 * 1024];
  static float in[1024] = {255};
  static float out[1024];
  const qj_linear_options options = {
      .struct_size = sizeof options, .inputs = 1024, .outputs = 1024};
  size_t tasks = 0;
  const qj_executor counting = {run_and_count, &tasks};
  qj_run_options run = {.struct_size = sizeof run, .executor = &counting};
  qj_linear* layer = NULL;
  weights[COUNT(weights) - 1024] = 127;
  OK(qj_linear_create(IN(weights), NULL, 0, &options, &layer, &error));
  run.scratch_size = qj_linear_scratch_size(layer, 1);
  run.scratch = malloc(run.scratch_size);
  OK(qj_linear_run(layer, IN(in), 1, OUT(out), &run, &error));
  CHECK(out[1023] == 255 * 127 && tasks > 1);
  out[1023] = 0;
  run.executor = qj_default_pool();
  OK(qj_set_num_threads(2, &error));
  OK(qj_linear_run(layer, IN(in), 1, OUT(out), &run, &error));
  CHECK(out[1023] == 255 * 127);
  free(run.scratch);
  qj_linear_free(layer);
}

static void test_convolutions(qj_model_writer* writer) {
  const float weights[] = {1, 10, 100, 1000};
  const float in[] = {1, 2, 3};
  const qj_size2d image = {1, 3};
  qj_conv2d_options options = {
      .struct_size = sizeof options, .in_channels = 1, .out_channels = 1, .kernel = {1, 2}};
  qj_size2d size = {0, 0};
  float out[2];
  qj_conv2d* layer = NULL;
  OK(qj_conv2d_create(weights, 2, NULL, 0, &options, &layer, &error));
  OK(qj_conv2d_output_size(layer, image, &size, &error));
  OK(qj_conv2d_run(layer, in, 3, 1, image, out, 2, NULL, &error));
  CHECK(size.width == 2 && out[0] == 21 && out[1] == 32);
  qj_conv2d_free(layer);
  options.local_image = image;
  OK(qj_conv2d_create(weights, 4, NULL, 0, &options, &layer, &error));
  OK(qj_conv2d_run(layer, in, 3, 1, image, out, 2, NULL, &error));
  CHECK(out[0] == 21 && out[1] == 3200);
  FAILS(qj_conv2d_run(layer, in, 3, 1, size, out, 2, NULL, &error), QJ_INVALID_ARGUMENT,
        "are for 1 x 3");
  OK(qj_model_writer_add_conv2d(writer, "local", layer, &error));
  qj_conv2d_free(layer);
}

static void test_batch_norm(qj_model_writer* writer) {
  const qj_batch_norm_options options = {
      .struct_size = sizeof options, .channels = 1, .eps_is_zero = 1};
  const float in[] = {1, 5};
  float mean = 0;
  float variance = 0;
  const qj_training_step step = {.struct_size = sizeof step,
                                 .running_mean = &mean,
                                 .running_variance = &variance,
                                 .momentum = 0.5};
  const qj_batch_norm_parameters parameters = {.mean = &mean, .variance = &variance};
  qj_moments moments = {0, 0, 0};
  float out[2];
  qj_batch_norm_training* training = NULL;
  qj_batch_norm* inference = NULL;
  OK(qj_batch_norm_training_create(&options, &training, &error));
  OK(qj_batch_norm_training_run(training, IN(in), 2, 1, OUT(out), &step, NULL, &error));
  CHECK(out[0] == -1 && out[1] == 1 && mean == 1.5F && variance == 4);
  OK(qj_batch_norm_training_accumulate(training, IN(in), 2, 1, &moments, NULL, &error));
  CHECK(qj_moments_merge(moments, moments).squared_deviations == 16);
  qj_batch_norm_training_free(training);
  OK(qj_batch_norm_create(&parameters, &options, &inference, &error));
  OK(qj_batch_norm_run(inference, IN(in), 2, 1, OUT(out), NULL, &error));
  CHECK(out[0] == -0.25F && out[1] == 1.75F);
  OK(qj_fold_batch_norm(&parameters, &options, &out[0], 1, &out[1], &error));
  CHECK(out[0] == -0.125F && out[1] == 0.125F);
  OK(qj_model_writer_add_batch_norm(writer, "norm", inference, &error));
  qj_batch_norm_free(inference);
}

static void test_top_k(void) {
  const float weights[] = {1, 0, 0, 2, 3, 3, -1, 5};
  const float query[] = {1, 1};
  const uint8_t allow[] = {0x7};
  const int32_t seen[] = {2};
  const qj_table_spec spec = {
      .struct_size = sizeof spec, .rows = 4, .dim = 2, .format = QJ_ROWS_FLOAT32};
  qj_search search = {.struct_size = sizeof search,
                      .queries = IN(query),
                      .batch = 1,
                      .k = 3,
                      .allow = allow,
                      .allow_size = 1,
                      .allow_format = QJ_MASK_BITS,
                      .exclude = {seen, 1, QJ_INT32}};
  float scores[3];
  int64_t rows[3];
  size_t scratch = 0;
  qj_table* table = NULL;
  qj_top_k* plan = NULL;
  OK(qj_table_quantize(IN(weights), &spec, NULL, &table, &error));
  OK(qj_top_k_create(table, NULL, &plan, &error));
  qj_table_free(table);
  OK(qj_top_k_run(plan, &search, scores, rows, 3, NULL, &error));
  CHECK(rows[0] == 1 && scores[0] == 2 && rows[1] == 0 && scores[1] == 1 && rows[2] == -1);
  OK(qj_top_k_scratch_size(plan, &search, NULL, &scratch, &error));
  CHECK(scratch > 0 && qj_top_k_isa(plan) != 0);
  search.k = 4;
  FAILS(qj_top_k_run(plan, &search, scores, rows, 3, NULL, &error), QJ_INVALID_ARGUMENT, "short");
  qj_top_k_free(plan);
}

static void test_batch_norm_defaults(void) {
  const qj_batch_norm_options options = {.struct_size = sizeof options, .channels = 1};
  const float in[] = {9.999F, 10.001F};
  float out[2];
  float mean = 0;
  float variance = 1;
  qj_training_step step = {
      .struct_size = sizeof step, .running_mean = &mean, .running_variance = &variance};
  qj_batch_norm_training* training = NULL;
  OK(qj_batch_norm_training_create(&options, &training, &error));
  OK(qj_batch_norm_training_run(training, IN(in), 2, 1, OUT(out), &step, NULL, &error));
  CHECK(out[1] > 0.301F && out[1] < 0.302F && mean == 1); /* 0.001 / sqrt(1e-6 + 1e-5) */
  step.momentum_is_zero = 1;
  OK(qj_batch_norm_training_run(training, IN(in), 2, 1, OUT(out), &step, NULL, &error));
  CHECK(mean == 1);
  qj_batch_norm_training_free(training);
}

static void test_loading(qj_model_writer* writer) {
  const float values[] = {1, 2};
  const size_t shape = 2;
  float read[2];
  qj_model_entry entry = {.struct_size = sizeof entry};
  qj_model* model = NULL;
  qj_table* table = NULL;
  qj_embedding_bag* bag = NULL;
  qj_linear* linear = NULL;
  qj_conv2d* local = NULL;
  qj_batch_norm* norm = NULL;
  OK(qj_model_writer_add_floats(writer, "plain", IN(values), &shape, 1, &error));
  const int32_t ids[] = {7, -3};
  int64_t wide[2] = {0, 0};
  OK(qj_model_writer_add_integers(writer, "whole", (qj_indices){ids, 2, QJ_INT32}, &shape, 1,
                                  &error));
  const uint8_t flags[] = {1, 0};
  const uint8_t* stored = NULL;
  size_t stored_size = 0;
  OK(qj_model_writer_add_bytes(writer, "yes and no", "BOOL", flags, 2, &shape, 1, &error));
  OK(qj_model_writer_save(writer, kPath, &error));
  OK(qj_model_open(kPath, &model, &error));
  CHECK(qj_model_metadata(model, "quantjit.version") != NULL &&
        qj_model_metadata(model, "") == NULL);
  OK(qj_model_get_bytes(model, "yes and no", &stored, &stored_size, &error));
  CHECK(stored_size == 2 && memcmp(stored, flags, 2) == 0);
  CHECK(qj_model_writer_save(writer, "no/such/folder", &error) == QJ_IO_ERROR && errno == ENOENT);
  OK(qj_model_get_entry(model, 1, &entry, &error));
  CHECK(qj_model_entry_count(model) == 8 && entry.kind == QJ_ENTRY_LINEAR &&
        strcmp(entry.format, "int8") == 0);
  OK(qj_model_read_floats(model, "plain", read, 2, &error));
  OK(qj_model_read_integers(model, "whole", wide, 2, &error));
  CHECK(wide[0] == 7 && wide[1] == -3);
  CHECK(qj_model_read_integers(model, "whole", wide, 1, &error) == QJ_INVALID_ARGUMENT);
  CHECK(qj_model_read_integers(model, "plain", wide, 2, &error) == QJ_INVALID_ARGUMENT);
  OK(qj_model_load_table(model, "table", NULL, &table, &error));
  OK(qj_model_load_embedding_bag(model, "bag", NULL, &bag, &error));
  OK(qj_model_load_linear(model, "linear", NULL, &linear, &error));
  OK(qj_model_load_conv2d(model, "local", NULL, &local, &error));
  OK(qj_model_load_batch_norm(model, "norm", NULL, &norm, &error));
  qj_model_free(model);
  CHECK(read[1] == 2 && qj_linear_inputs(linear) == 2 && qj_conv2d_out_channels(local) == 1 &&
        qj_batch_norm_channels(norm) == 1);
  qj_table_free(table);
  qj_embedding_bag_free(bag);
  qj_linear_free(linear);
  qj_conv2d_free(local);
  qj_batch_norm_free(norm);
  remove(kPath);
  FAILS(qj_model_open(kPath, &model, &error), QJ_IO_ERROR, "No such file");
}

static void test_older_and_newer_callers(void) {
  struct {
    qj_embedding_bag_options known;
    int64_t added;
  } options = {.known = {.struct_size = offsetof(qj_embedding_bag_options, mode), .mode = 99}};
  int32_t isa = 0;
  qj_table* table = make_table();
  qj_embedding_bag* bag = NULL;
  OK(qj_embedding_bag_create(table, &options.known, &bag, &error));
  OK(qj_default_isa(&isa, NULL, &error));
  CHECK(qj_embedding_bag_isa(bag) == isa && qj_isa_is_available(isa) &&
        strcmp(qj_isa_name(QJ_ISA_NEON), "neon") == 0);
  qj_embedding_bag_free(bag);
  options.known.struct_size = sizeof options;
  FAILS(qj_embedding_bag_create(table, &options.known, &bag, &error), QJ_INVALID_ARGUMENT,
        "pooling mode");
  options.added = 1;
  FAILS(qj_embedding_bag_create(table, &options.known, &bag, &error), QJ_UNSUPPORTED,
        "this version");
  options.known.struct_size = 0;
  FAILS(qj_embedding_bag_create(table, &options.known, &bag, &error), QJ_INVALID_ARGUMENT,
        "struct_size is 0");
  qj_table_free(table);
}

static void test_keyed_tables(void) {
  const int64_t keys[] = {-4, INT64_MAX, 6};
  const float query[] = {1, 1};
  const char* const names[] = {"t"};
  const qj_indices first_two = {keys, 2, QJ_INT64};
  const qj_indices first = {keys, 1, QJ_INT64};
  const qj_indices last = {keys + 2, 1, QJ_INT64};
  qj_search search = {.struct_size = sizeof search, .queries = IN(query), .batch = 1, .k = 2};
  qj_table* rows = make_table();
  qj_table* keyed = NULL;
  qj_top_k* plan = NULL;
  qj_model_writer* saver = NULL;
  qj_model* model = NULL;
  qj_delta_writer* writer = NULL;
  qj_rows_version written;
  qj_rows_version served;
  float scores[2];
  int64_t found[2];
  size_t size = 0;
  int32_t has_key = 1;
  OK(qj_keyed_table_create(first_two, rows, NULL, &keyed, &error));
  FAILS(qj_keyed_table_erase(rows, first, &error), QJ_INVALID_ARGUMENT, "not keyed");
  OK(qj_model_writer_create(&saver, &error));
  OK(qj_model_writer_add_table(saver, "t", keyed, &error));
  OK(qj_model_writer_save(saver, kPath, &error));
  OK(qj_model_open(kPath, &model, &error));
  OK(qj_delta_writer_create(model, &writer, &error));
  OK(qj_delta_writer_update(writer, "t", last, IN(query), NULL, &error));
  OK(qj_delta_writer_erase(writer, "t", first, &error));
  FAILS(qj_delta_writer_update_default(writer, "t", IN(query), NULL, &error), QJ_INVALID_ARGUMENT,
        "no default");
  OK(qj_delta_writer_write(writer, "c_api_test.delta", &written, &error));
  FAILS(qj_apply_delta_bytes("not one", 7, names, &keyed, 1, &error), QJ_BAD_FILE, "the delta");
  OK(qj_apply_delta("c_api_test.delta", names, &keyed, 1, &error));
  OK(qj_tables_rows_version(names, &keyed, 1, &served, &error));
  CHECK(strcmp(served.text, written.text) == 0 && remove("c_api_test.delta") == 0);
  OK(qj_top_k_create(keyed, NULL, &plan, &error));
  OK(qj_top_k_run(plan, &search, scores, found, 2, NULL, &error));
  CHECK(found[0] == INT64_MAX && found[1] == 6);
  search.allow_keys = &last;
  OK(qj_top_k_run(plan, &search, scores, found, 2, NULL, &error));
  CHECK(found[0] == 6 && found[1] == -1);
  OK(qj_model_restore(model, names, &keyed, 1, &error));
  OK(qj_model_rows_version(model, &written, &error));
  OK(qj_tables_rows_version(names, &keyed, 1, &served, &error));
  OK(qj_keyed_table_erase(keyed, first, &error));
  OK(qj_keyed_table_size(keyed, &size, &error));
  OK(qj_keyed_table_contains(keyed, -4, &has_key, &error));
  CHECK(strcmp(served.text, written.text) == 0 && size == 1 && has_key == 0);
  qj_delta_writer_free(writer);
  qj_model_free(model);
  qj_model_writer_free(saver);
  qj_top_k_free(plan);
  qj_table_free(keyed);
  qj_table_free(rows);
}

int main(void) {
  qj_model_writer* writer = NULL;
  OK(qj_model_writer_create(&writer, &error));
  test_tables();
  test_live_tables();
  test_inline_rows();
  test_float8_rows();
  test_lookups(writer);
  test_linear(writer);
  test_interaction_and_cross();
  test_executors();
  test_convolutions(writer);
  test_batch_norm(writer);
  test_batch_norm_defaults();
  test_top_k();
  test_keyed_tables();
  test_loading(writer);
  test_older_and_newer_callers();
  qj_model_writer_free(writer);
  return 0;
}
