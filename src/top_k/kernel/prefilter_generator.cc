// The table's rows take the place of a linear layer's activations, and the queries that of its
// weights. The kernel has no branch on the data: it only stores a bit for each pair.
#include "top_k/kernel/prefilter_spec.h"
#include "top_k/kernel/score_generator.h"

namespace quantjit::jit {
namespace {

class PrefilterGenerator {
 public:
  PrefilterGenerator(Emitter& e, const PrefilterSpec& spec)
      : e_(e), spec_(spec), test_(e, spec), codes_(e.gp(e.arg(offsetof(PrefilterArgs, codes)))) {}

  Code generate() {
    const std::size_t rows = spec_.format().tile_rows;
    const Tile tile{e_.vecs(rows * spec_.vectors), spec_.vectors};
    const Label top = e_.label();
    e_.bind(top);
    for (std::size_t i = 0; i < tile.sums.size(); ++i)
      e_.load_ints(tile.sums[i], test_.starts() + i % tile.vectors * e_.lanes() * 4, 4);
    multiply(tile);
    test_.take(tile);
    e_.add(codes_, rows * spec_.code_row_bytes());
    test_.jump_unless_done(top);
    e_.ret(0);
    return e_.finish();
  }

 private:
  void multiply(const Tile& tile) {
    const Emitter::Scope scope(e_);
    const SegmentOperands operands{.block = {spec_.row.dim, spec_.vectors * e_.lanes(), 8},
                                   .weights = e_.gp(),
                                   .codes = e_.gp(codes_),
                                   .code_row_bytes = spec_.code_row_bytes(),
                                   .product_term = {},
                                   .term_row_bytes = 0,
                                   .prefetches_weights = false,
                                   .far_prefetch = {}};
    e_.address(operands.weights, test_.weights());
    spec_.product->add_segment(e_, operands, tile);
  }

  Emitter& e_;
  const PrefilterSpec& spec_;
  BoundTest test_;
  Gp codes_;
};

}  // namespace

BoundTest::BoundTest(Emitter& e, const PrefilterSpec& spec)
    : e_(e),
      row_bytes_(spec.row.row_bytes),
      panel_(e.gp(e.arg(offsetof(PrefilterArgs, panel)))),
      offsets_(e.gp(e.arg(offsetof(PrefilterArgs, offsets)))),
      position_(e.gp(0)) {}

// Prefetching the next span from here spreads its trips to memory over all of the arithmetic.
void BoundTest::take(const Tile& sums) {
  const Emitter::Scope scope(e_);
  const Gp array = e_.gp();
  const auto entries_of = [&](std::size_t argument) {
    e_.mov(array, e_.arg(argument));
    e_.address(array, at(array, position_, 8));
    return at(array);
  };
  const Mem terms = entries_of(offsetof(PrefilterArgs, terms));
  for (std::size_t i = 0; i < sums.vectors; ++i) {
    const Emitter::Scope vector_scope(e_);
    const Vec scaled_sums = e_.vec();
    const Vec offsets = e_.vec();
    const Vec term = e_.vec();
    const Vec scale = e_.vec();
    const std::size_t column = i * e_.lanes() * sizeof(float);
    e_.load(scaled_sums, at(panel_) + offsetof(PanelTerms, scaled_sums) + column,
            FloatType::float32, e_.lanes());
    e_.load(offsets, at(offsets_) + column, FloatType::float32, e_.lanes());
    for (std::size_t row = 0; row < sums.rows(); ++row) {
      const Vec sum = sums.row(row)[i];
      const Mem pair = terms + row * sizeof(RowTermPair);
      e_.ints_to_floats(sum, sum);
      if (e_.multiplies_by_lane()) {
        e_.load(scale, pair, FloatType::float32, 2);
        e_.fma(term, scaled_sums, {scale.id, 1}, offsets);
        e_.fma(term, sum, {scale.id, 0}, term);
        e_.copy(sum, term);
      } else {
        e_.broadcast(term, pair + offsetof(RowTermPair, bias), FloatType::float32);
        e_.fma(term, term, scaled_sums, offsets);
        e_.broadcast(scale, pair, FloatType::float32);
        e_.fma(sum, sum, scale, term);
      }
    }
  }
  const Mem bits = entries_of(offsetof(PrefilterArgs, discarded));
  for (std::size_t row = 0; row < sums.rows(); ++row) e_.store_signs(bits + 8 * row, sums.row(row));
  const Mem upcoming = entries_of(offsetof(PrefilterArgs, upcoming));
  for (std::size_t row = 0; row < sums.rows(); ++row)
    prefetch_listed_row(e_, upcoming + 8 * row, row_bytes_);
  e_.add(position_, sums.rows());
}

void BoundTest::jump_unless_done(Label target) {
  e_.jump_if(position_, Cond::below, e_.arg(offsetof(PrefilterArgs, count)), target);
}

KernelPtr prefilter_kernel(Isa isa, const PrefilterSpec& spec) {
  return get_kernel<PrefilterGenerator>(isa, "top_k_prefilter", spec);
}

}  // namespace quantjit::jit
