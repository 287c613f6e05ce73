// Generates the kernels whose inner loops scripts/estimate.py feeds to llvm-mca. Generating code
// does not need the CPU that would run it.
//
//   QUANTJIT_DUMP=DIRECTORY dump_kernels ISA
#include "embedding/lookup_kernel.h"
#include "error.h"
#include "jit/backend.h"
#include "jit/dot_generator.h"
#include "jit/float_tile_generator.h"

int main(int argc, char** argv) {
  using namespace quantjit;
  if (argc != 2) return 2;
  const Isa isa = unwrap(parse_isa(argv[1]));
  for (const RowFormat format :
       {RowFormat::int8, RowFormat::int4, RowFormat::int2, RowFormat::float16}) {
    const ref::RowGeometry row({.dim = 64, .format = format});
    jit::embedding_kernel(isa, {.row = row, .index_type = IndexType::int32},
                          choose_lookahead(row, 0));
  }
  const std::size_t columns = jit::tile_shape(isa).vectors * jit::tile_shape(isa).lanes;
  for (const unsigned bits : {8U, 4U})
    jit::dot_kernel(isa, {{1024}, bits, false, jit::dot_format(isa)}, {columns}, {});
  for (const FloatType type : {FloatType::float32, FloatType::float16})
    jit::float_tile_kernel(isa, {1024, 1, columns, type}, {});
}
