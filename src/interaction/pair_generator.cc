// The kernel first transposes the sample, so that a vector holds one value of several features.
// Then each lane sums one pair by itself, in the reference's order, and no lanes need adding up.
//
// The features are aligned to the right, so only the vector that the diagonal crosses is partly
// wasted. With 6 features and 4 lanes, the pairs of feature i are its x's:
//
//     feature j   | -  -  0  1 | 2  3  4  5 |
//     i = 0       |          x | x  x  x  x |
//     i = 1       |            | x  x  x  x |
//     i = 2       |            |    x  x  x |
#include "interaction/pair_generator.h"

#include "base/checks.h"
#include "base/cpu_facts.h"
#include "interaction/transpose.h"
#include "ref/interaction.h"

namespace quantjit::jit {
namespace {

class PairGenerator {
 public:
  PairGenerator(Emitter& e, const PairSpec& spec)
      : e_(e),
        spec_(spec),
        features_(spec.shape.features),
        width_(round_up(features_, e.lanes())),
        padding_(width_ - features_),
        transposed_(e.gp()),
        out_(e.gp(e.arg(offsetof(PairArgs, out)))),
        upcoming_(e.gp(e.arg(offsetof(PairArgs, upcoming)))),
        lines_to_prefetch_(spec.depth == spec.shape.dim
                               ? (features_ - 1) * spec.depth * sizeof(float) / kCacheLine
                               : 0) {}

  Code generate() {
    transpose();
    // NEON's broadcasts cost more, so each serves more vectors there.
    const std::size_t step = e_.multiplies_by_lane() ? 4 : 2;
    for (std::size_t end = width_ / e_.lanes(); end != 0; end -= std::min(end, step))
      multiply_strip(end - std::min(end, step), end);
    e_.ret(0);
    return e_.finish();
  }

 private:
  /// The products of one feature with those in one vector.
  struct Cell {
    std::size_t feature;
    std::size_t vector;
  };

  Mem value_of(std::size_t column) const { return at(transposed_) + column * sizeof(float); }

  void transpose() {
    const Emitter::Scope scope(e_);
    const Gp first = e_.gp(e_.arg(offsetof(PairArgs, first)));
    const Gp others = e_.gp(e_.arg(offsetof(PairArgs, others)));
    const std::vector<Vec> values = e_.vecs(kTransposedValues);
    e_.mov(transposed_, e_.arg(offsetof(PairArgs, transposed)));
    e_.for_pieces(spec_.depth, kTransposedValues, [&](std::size_t count) {
      for (std::size_t column = 0; column < width_; column += e_.lanes()) {
        std::vector<Mem> rows;  // The padding repeats the first feature.
        for (std::size_t j = column; j < column + e_.lanes(); ++j)
          rows.push_back(j <= padding_
                             ? at(first)
                             : at(others) + (j - padding_ - 1) * spec_.shape.dim * sizeof(float));
        load_transposed(e_, values, rows, count);
        for (std::size_t k = 0; k < count; ++k)
          e_.store(value_of(k * width_ + column), values[k], FloatType::float32, e_.lanes());
      }
      for (const Gp row : {first, others}) e_.add(row, count * sizeof(float));
      e_.add(transposed_, count * width_ * sizeof(float));
    });
  }

  /// How many lanes, from the first, pair the cell's feature with itself or an earlier one.
  std::size_t wasted_lanes(Cell cell) const {
    const std::size_t first_wanted = padding_ + cell.feature + 1;
    return first_wanted - std::min(first_wanted, cell.vector * e_.lanes());
  }

  /// Takes all pairs whose second feature is in these vectors, as many at a time as registers
  /// allow.
  void multiply_strip(std::size_t begin, std::size_t end) {
    const std::size_t capacity = e_.free_vecs() - (end - begin) - 2;
    std::vector<Cell> tile;
    for (std::size_t feature = 0; wasted_lanes({feature, end - 1}) < e_.lanes(); ++feature) {
      std::size_t vector = begin;
      while (wasted_lanes({feature, vector}) >= e_.lanes()) ++vector;
      if (tile.size() + end - vector > capacity) multiply_tile(std::exchange(tile, {}), end);
      for (; vector < end; ++vector) tile.push_back({feature, vector});
    }
    if (!tile.empty()) multiply_tile(tile, end);
  }

  void multiply_tile(const std::vector<Cell>& tile, std::size_t end) {
    const Emitter::Scope scope(e_);
    const std::vector<Vec> sums = e_.vecs(tile.size());
    for (std::size_t i = 0; i < tile.size(); ++i) start_sum(sums[i], tile[i]);
    e_.mov(transposed_, e_.arg(offsetof(PairArgs, transposed)));
    // The first tiles fetch the next sample, a line in each step.
    const bool prefetches = lines_to_prefetch_ != 0;
    lines_to_prefetch_ -= std::min(lines_to_prefetch_, spec_.depth);
    e_.repeat(spec_.depth, [&] {
      if (prefetches) {
        e_.prefetch(at(upcoming_), CacheLevel::l2);
        e_.add(upcoming_, kCacheLine);
      }
      const std::size_t begin = tile[0].vector;
      const std::vector<Vec> columns = e_.vecs(end - begin);
      const Vec value = e_.vec();
      for (std::size_t v = begin; v < end; ++v)
        e_.load(columns[v - begin], value_of(v * e_.lanes()), FloatType::float32, e_.lanes());
      for (std::size_t i = 0; i < tile.size(); ++i) {
        if (i == 0 || tile[i].feature != tile[i - 1].feature)
          e_.broadcast(value, value_of(padding_ + tile[i].feature), FloatType::float32);
        e_.fma(sums[i], value, columns[tile[i].vector - begin], sums[i]);
      }
      e_.add(transposed_, width_ * sizeof(float));
    });
    for (std::size_t i = 0; i < tile.size(); ++i) store_sum(sums[i], tile[i]);
  }

  /// Where the cell's first wanted lane goes.
  Mem place_of(Cell cell) const {
    const std::size_t partner = cell.vector * e_.lanes() + wasted_lanes(cell) - padding_;
    return at(out_) + (ref::pairs_before(cell.feature, features_) + partner - cell.feature - 1) *
                          sizeof(float);
  }

  void rotate_down(Vec value, std::size_t lanes) {
    if (lanes % e_.lanes() == 0) return;
    std::vector<std::uint32_t> order(e_.lanes());
    for (std::size_t i = 0; i < order.size(); ++i)
      order[i] = static_cast<std::uint32_t>((i + lanes) % order.size());
    e_.permute(value, value, order);
  }

  void start_sum(Vec sum, Cell cell) {
    if (!spec_.continues) return e_.fill(sum, 0.0F);
    const std::size_t wanted = e_.lanes() - wasted_lanes(cell);
    e_.load(sum, place_of(cell), FloatType::float32, wanted);
    rotate_down(sum, wanted);
  }

  void store_sum(Vec sum, Cell cell) {
    rotate_down(sum, wasted_lanes(cell));
    e_.store(place_of(cell), sum, FloatType::float32, e_.lanes() - wasted_lanes(cell));
  }

  Emitter& e_;
  const PairSpec& spec_;
  std::size_t features_;
  std::size_t width_;
  std::size_t padding_;
  Gp transposed_;
  Gp out_;
  Gp upcoming_;
  std::size_t lines_to_prefetch_;
};

}  // namespace

KernelPtr pair_kernel(Isa isa, const PairSpec& spec) {
  return get_kernel<PairGenerator>(facts_of(isa).base, "dot_interaction", spec);
}

}  // namespace quantjit::jit
