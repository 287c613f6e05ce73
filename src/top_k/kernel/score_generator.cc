// Adding up one row's partial sums alone would cost as much as multiplying a short row. So the
// kernel takes as many rows as a vector has lanes, and sums their lanes together, in a tree that
// leaves each row's inner product in one lane. It multiplies a quarter of those rows at a time.
#include "top_k/kernel/score_generator.h"

#include <limits>

#include "base/cpu_facts.h"
#include "rows/float8_decoder.h"
#include "rows/row_decoder.h"

namespace quantjit::jit {
namespace {

class ScoreGenerator {
 public:
  ScoreGenerator(Emitter& e, const ScoreSpec& spec)
      : e_(e),
        spec_(spec),
        row_(spec.row),
        codes_(row_.quantized() ? make_row_decoder(e, row_) : nullptr),
        float8_(row_.is_float8() ? make_float8_decoder(e, row_.float8) : nullptr),
        sums_per_row_(ref::kScoreLanes / e.lanes()),
        position_(e.gp(0)) {}

  Code generate() {
    const Vec greatest = e_.constant(-std::numeric_limits<float>::infinity());
    e_.hot_loop([&](Label top) {
      const Emitter::Scope scope(e_);
      const Vec scores = finish(multiply_vector_of_rows());
      const Gp out = e_.gp(e_.arg(offsetof(ScoreArgs, scores)));
      e_.store(at(out, position_, sizeof(float)), scores, FloatType::float32, e_.lanes());
      e_.apply(VecOp::max, greatest, scores, greatest);
      e_.add(position_, e_.lanes());
      e_.jump_if(position_, Cond::below, e_.arg(offsetof(ScoreArgs, count)), top);
    });
    e_.reduce(VecOp::max, greatest);
    e_.first_lane(position_, greatest);
    e_.ret(position_);
    return e_.finish();
  }

 private:
  enum Term { kScale, kBias, kQuerySum };
  static constexpr std::size_t kUnrolledColumns = 128;

  /// The addresses of the rows in one quarter, and of their queries.
  struct Quarter {
    std::vector<Gp> rows;
    std::vector<Gp> queries;
  };

  Mem terms(Term term) const { return e_.spill_area() + term * e_.lanes() * sizeof(float); }

  Vec multiply_vector_of_rows() {
    const Vec low = e_.vec();
    const Emitter::Scope scope(e_);
    const Vec high = e_.vec();
    const Vec other = e_.vec();
    for (const std::size_t first : {0U, 2U}) {
      multiply_quarter(first == 0 ? low : high, first);
      multiply_quarter(other, first + 1);
      e_.add_halves(first == 0 ? low : high, other, 2);
    }
    e_.add_halves(low, high, 1);
    return low;
  }

  /// Leaves four partial sums of each row in `result`. The tree moves those of a quarter's i-th row
  /// to lane 4 * i + `index`, so that is the entry which it takes from the lists.
  void multiply_quarter(Vec result, std::size_t index) {
    const Emitter::Scope scope(e_);
    const std::size_t count = e_.lanes() / 4;
    Quarter quarter{listed(offsetof(ScoreArgs, rows), index, count), {}};
    if (spec_.has_one_query) {
      quarter.queries = {e_.gp(e_.arg(offsetof(ScoreArgs, queries)))};
      e_.mov(quarter.queries[0], at(quarter.queries[0]));
    } else {
      quarter.queries = listed(offsetof(ScoreArgs, queries), index, count);
    }
    if (spec_.prefetches) prefetch(index * count, count);
    for (std::size_t i = 0; i < count && row_.quantized(); ++i)
      keep_terms(quarter, i, 4 * i + index);
    std::vector<Vec> sums = e_.vecs(3);
    sums.insert(sums.begin(), result);
    for (const Vec sum : sums) e_.fill(sum, 0.0F);
    multiply_rows(quarter, sums);
    add_up(sums);
  }

  std::vector<Gp> listed(std::size_t list, std::size_t index, std::size_t count) {
    std::vector<Gp> entries(count);
    for (Gp& entry : entries) entry = e_.gp();
    const Gp base = entries.back();
    e_.mov(base, e_.arg(list));
    for (std::size_t i = 0; i < count; ++i)
      e_.mov(entries[i], at(base, position_, sizeof(void*)) + (4 * i + index) * sizeof(void*));
    return entries;
  }

  void prefetch(std::size_t first, std::size_t count) {
    const Emitter::Scope scope(e_);
    const Gp list = e_.gp(e_.arg(offsetof(ScoreArgs, upcoming)));
    for (std::size_t i = first; i < first + count; ++i)
      prefetch_listed_row(e_, at(list, position_, sizeof(void*)) + i * sizeof(void*),
                          row_.row_bytes);
  }

  void keep_terms(const Quarter& quarter, std::size_t i, std::size_t lane) {
    const Emitter::Scope scope(e_);
    const auto keep = [&](Term term, Vec value) {
      const Emitter::Scope spread(e_);
      e_.store(terms(term) + lane * sizeof(float), e_.spread(value), FloatType::float32, 1);
    };
    const auto copy = [&](Term term, Mem from) {
      const Emitter::Scope own(e_);
      const Vec value = e_.vec();
      e_.load(value, from, FloatType::float32, 1);
      keep(term, value);
    };
    const Mem stored = at(quarter.rows[i]) + row_.terms_offset;
    if (!spec_.has_one_query) copy(kQuerySum, query_sum(quarter.queries[i]));
    if (row_.float_type ==
        FloatType::float32) {  // A decoder would broadcast them, which costs more.
      copy(kScale, stored);
      copy(kBias, stored + sizeof(float));
    } else {
      const RowTerms found = codes_->load_terms(stored, {});
      keep(kScale, found.scale);
      keep(kBias, found.bias);
    }
  }

  Mem query_sum(Gp query) const { return at(query) + query_sum_index(row_.dim) * sizeof(float); }

  void multiply_rows(const Quarter& quarter, std::span<const Vec> sums) {
    const std::size_t turns = (row_.dim - 1) / kUnrolledColumns;
    e_.repeat(turns, [&] {
      multiply_columns(quarter, sums, kUnrolledColumns, row_.bytes_of(kUnrolledColumns));
      for (const Gp row : quarter.rows) e_.add(row, row_.bytes_of(kUnrolledColumns));
      for (const Gp query : quarter.queries) e_.add(query, kUnrolledColumns * sizeof(float));
    });
    const std::size_t done = turns * kUnrolledColumns;
    multiply_columns(quarter, sums, row_.dim - done,
                     row_.row_bytes - row_.values_offset - row_.bytes_of(done));
  }

  void multiply_columns(const Quarter& quarter, std::span<const Vec> sums, std::size_t columns,
                        std::size_t readable_bytes) {
    for (std::size_t first = 0; first < columns; first += ref::kScoreLanes) {
      const Emitter::Scope scope(e_);
      const std::size_t count = std::min(ref::kScoreLanes, columns - first);
      const std::vector<Vec> query = e_.vecs(ceil_div(count, e_.lanes()));
      for (std::size_t i = 0; i < quarter.rows.size(); ++i) {
        for (std::size_t j = 0; j < query.size() && i < quarter.queries.size(); ++j) {
          e_.load(query[j], at(quarter.queries[i]) + (first + j * e_.lanes()) * sizeof(float),
                  FloatType::float32, e_.lanes());
        }
        const std::size_t offset = row_.bytes_of(first);
        read({at(quarter.rows[i]) + row_.values_offset + offset, count, readable_bytes - offset},
             [&](std::size_t j, Vec values) {
               const Vec sum = sums[i * sums_per_row_ + j];
               e_.fma(sum, values, query[j], sum);
             });
      }
    }
  }

  /// Spare lanes hold finite values, which meet the query's padding.
  void read(const Codes& codes, const UseVector& use) {
    if (codes_) {
      return codes_->decode(codes, [&](std::size_t j, Vec values) {
        codes_->restore_order(values);
        use(j, values);
      });
    }
    const std::size_t step = (float8_ ? Float8Decoder::kVectors : 1) * e_.lanes();
    for (std::size_t first = 0; first < codes.count; first += step) {
      const Emitter::Scope scope(e_);
      const std::size_t count = std::min(step, codes.count - first);
      const std::vector<Vec> values = e_.vecs(ceil_div(count, e_.lanes()));
      const Mem source = codes.first + row_.bytes_of(first);
      if (float8_) {
        float8_->load(values, source, count);
      } else {
        e_.load(values[0], source, row_.float_type, count);
      }
      for (std::size_t j = 0; j < values.size(); ++j) use(first / e_.lanes() + j, values[j]);
    }
  }

  /// Takes the steps of the reference's tree from 16 partial sums of each row down to 4.
  void add_up(std::span<const Vec> sums) {
    for (std::size_t half = sums_per_row_ / 2; half != 0; half /= 2) {
      for (std::size_t i = 0; i < sums.size(); ++i) {
        if (i % sums_per_row_ < half) e_.add(sums[i], sums[i], sums[i + half]);
      }
    }
    for (std::size_t half = e_.lanes() / 2, gap = sums_per_row_; half >= 4; half /= 2, gap *= 2) {
      for (std::size_t i = 0; i < sums.size(); i += 2 * gap)
        e_.add_halves(sums[i], sums[i + gap], half);
    }
  }

  Vec finish(Vec products) {
    const Emitter::Scope scope(e_);
    if (row_.quantized()) {
      const Vec term = e_.vec();
      const Vec factor = e_.vec();
      if (spec_.has_one_query) {
        const Gp query = e_.gp(e_.arg(offsetof(ScoreArgs, queries)));
        e_.mov(query, at(query));
        e_.broadcast(factor, query_sum(query), FloatType::float32);
      } else {
        e_.load(factor, terms(kQuerySum), FloatType::float32, e_.lanes());
      }
      e_.load(term, terms(kBias), FloatType::float32, e_.lanes());
      e_.mul(term, term, factor);
      e_.load(factor, terms(kScale), FloatType::float32, e_.lanes());
      e_.fma(products, products, factor, term);
    }
    e_.add(products, products, e_.constant(0.0F));
    return products;
  }

  Emitter& e_;
  const ScoreSpec& spec_;
  const ref::RowGeometry& row_;
  std::unique_ptr<RowDecoder> codes_;
  std::unique_ptr<Float8Decoder> float8_;
  std::size_t sums_per_row_;  ///< In vectors.
  Gp position_;
};

}  // namespace

// The hardware follows a long row by itself.
void prefetch_listed_row(Emitter& e, Mem entry, std::size_t row_bytes) {
  const Emitter::Scope scope(e);
  const Gp row = e.gp(entry);
  const std::size_t bytes = std::min(row_bytes, 16 * kCacheLine);
  for (std::size_t offset = 0; offset < bytes; offset += kCacheLine)
    e.prefetch(at(row) + offset, CacheLevel::l2);
  if ((bytes - 1) % kCacheLine >= 8) e.prefetch(at(row) + (bytes - 1), CacheLevel::l2);
}

KernelPtr score_kernel(Isa isa, const ScoreSpec& spec) {
  return get_kernel<ScoreGenerator>(facts_of(isa).base, "top_k_score", spec);
}

}  // namespace quantjit::jit
