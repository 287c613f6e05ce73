#include <quantjit/c_api.h>

int main(void) {
  const float weights[] = {0, 255};
  const int32_t indices[] = {0, 0};
  const qj_table_spec spec = {.struct_size = sizeof spec, .rows = 1, .dim = 2};
  const qj_lookups lookups = {.indices = {indices, 2, QJ_INT32}, .offsets = {indices, 1, QJ_INT32}};
  float out[2] = {0};
  qj_table* table = NULL;
  qj_embedding_bag* bag = NULL;
  qj_table_quantize((qj_const_floats){weights, 2, QJ_FLOAT32}, &spec, NULL, &table, NULL);
  qj_embedding_bag_create(table, NULL, &bag, NULL);
  qj_embedding_bag_run(bag, &lookups, (qj_floats){out, 2, QJ_FLOAT32}, NULL, NULL);
  return out[1] == 510 && qj_embedding_bag_isa(bag) > QJ_ISA_REFERENCE ? 0 : 1;
}
