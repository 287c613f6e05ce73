// Generates the kernels whose inner loops scripts/estimate.py feeds to llvm-mca. Generating code
// does not need the CPU that would run it.
//
//   QUANTJIT_DUMP=DIRECTORY dump_kernels ISA
#include "base/cpu_facts.h"
#include "embedding/kernel/lookahead.h"
#include "embedding/kernel/lookup_generator.h"
#include "gemm/float/tile_generator.h"
#include "gemm/int8/panel_generator.h"
#include "gemm/int8/x86/amx_generator.h"
#include "top_k/kernel/score_generator.h"
#include "top_k/prefilter.h"

int main(int argc, char** argv) {
  using namespace quantjit;
  if (argc != 2) return 2;
  override_cpu_facts({});  // The estimates are for other cores than this one.
  const Isa isa = unwrap(parse_isa(argv[1]));
  for (const RowFormat format : {RowFormat::int8, RowFormat::int8_inline, RowFormat::int4,
                                 RowFormat::int2, RowFormat::float16}) {
    const ref::RowGeometry row = ref::geometry_of({.dim = 64, .format = format});
    jit::lookup_kernel(isa, {.rules = {row},
                             .index_type = IndexType::int32,
                             .lookahead = choose_lookahead(row, Residence::memory, 0)});
  }
  const ref::RowGeometry searched = ref::geometry_of({.dim = 128});
  jit::score_kernel(isa, {.row = searched, .has_one_query = true, .prefetches = true});
  Prefilter::create(isa == Isa::amx ? Isa::avx512_vnni : isa, searched);
  const IsaFacts& facts = facts_of(isa);
  // These get the products of the modes accurate, balanced and fast, and of 4-bit weights.
  for (const auto& [bits, top_activation, code] :
       {std::tuple{8U, 255, 127}, {8U, 255, 32}, {8U, 127, 32}, {4U, 255, 7}}) {
    ref::QuantizedMatrix weights{{1024}, 64, bits, top_activation};
    weights.codes.assign(weights.outputs * weights.grouping.inputs, static_cast<std::int8_t>(code));
    const jit::Int8Layout layout = jit::choose_layout(facts, weights);
    jit::int8_kernel(isa, {layout, layout.product->tile_vectors(facts) * facts.lanes});
#ifdef __x86_64__
    if (isa == Isa::amx) jit::amx_kernel({layout, jit::kAmxBlockColumns});
#endif
  }
  const std::size_t columns = jit::tile_vectors(facts) * facts.lanes;
  for (const FloatType type : {FloatType::float32, FloatType::float16})
    jit::float_tile_kernel(isa, {.weight_type = type, .channels = 1024, .columns = columns});
}
