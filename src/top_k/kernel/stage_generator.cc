#include "rows/row_decoder.h"
#include "top_k/kernel/prefilter_spec.h"

namespace quantjit::jit {
namespace {

class StageGenerator {
 public:
  StageGenerator(Emitter& e, const PrefilterSpec& spec)
      : e_(e),
        spec_(spec),
        row_(spec.row),
        group_(spec.format().row_group),
        decoder_(make_row_decoder(e, row_)),
        list_(e.gp(e.arg(offsetof(StageArgs, rows)))),
        codes_(e.gp(e.arg(offsetof(StageArgs, codes)))),
        terms_(e.gp(e.arg(offsetof(StageArgs, terms)))),
        position_(e.gp(0)) {
    if (spec.format().code_offset != 0) e.fill(top_bits_.emplace(e.vec()), std::array{0x80808080U});
  }

  Code generate() {
    e_.hot_loop([&](Label top) {
      for (std::size_t member = 0; member < group_; ++member) {
        stage_row(member);
        e_.add(position_, 1);
      }
      e_.add(codes_, group_ * spec_.code_row_bytes());
      e_.jump_if(position_, Cond::below, e_.arg(offsetof(StageArgs, count)), top);
    });
    e_.ret(0);
    return e_.finish();
  }

 private:
  static constexpr std::size_t kUnrolledCodes = 256;

  void stage_row(std::size_t member) {
    const Emitter::Scope scope(e_);
    const Gp from = e_.gp(at(list_, position_, sizeof(void*)));
    const Gp to = e_.gp(codes_);
    stage_terms(at(from) + row_.terms_offset);
    const Mem source = at(from) + row_.values_offset;
    const Mem target = at(to) + member * spec_.format().depth;
    const std::size_t turns = (row_.dim - 1) / kUnrolledCodes;
    e_.repeat(turns, [&] {
      stage_codes({source, kUnrolledCodes, row_.bytes_of(kUnrolledCodes)}, target);
      e_.add(from, row_.bytes_of(kUnrolledCodes));
      e_.add(to, group_ * kUnrolledCodes);
    });
    const std::size_t done = turns * kUnrolledCodes;
    stage_codes(
        {source, row_.dim - done, row_.row_bytes - row_.values_offset - row_.bytes_of(done)},
        target);
  }

  void stage_terms(Mem source) {
    const Emitter::Scope scope(e_);
    const Mem pair = at(terms_, position_, sizeof(RowTermPair));
    if (!row_.has_inline_terms()) {
      const Vec both = e_.vec();
      e_.load(both, source, row_.float_type, 2);
      return e_.store(pair, both, FloatType::float32, 2);
    }
    const RowTerms terms = decoder_->load_terms(source, {});
    e_.store(pair, e_.spread(terms.scale), FloatType::float32, 1);
    e_.store(pair + sizeof(float), e_.spread(terms.bias), FloatType::float32, 1);
  }

  void stage_codes(const Codes& codes, Mem target) {
    if (row_.bits == 8 && row_.dim % sizeof(float) == 0) return copy_codes(codes, target);
    for (std::size_t first = 0; first < codes.count; first += 4 * e_.lanes()) {
      const Emitter::Scope scope(e_);
      const std::size_t count = std::min(4 * e_.lanes(), codes.count - first);
      const std::size_t offset = row_.bytes_of(first);
      const std::vector<Vec> values = e_.vecs(ceil_div(count, e_.lanes()));
      decoder_->decode({codes.first + offset, count, codes.readable_bytes - offset},
                       [&](std::size_t i, Vec decoded) {
                         decoder_->restore_order(decoded);
                         e_.copy(values[i], decoded);
                       });
      spec_.product->store_activations(e_, target + first * group_, values);
    }
  }

  /// Loads and stores of floats change no bit, so they serve to move bytes, four to a lane.
  void copy_codes(const Codes& codes, Mem target) {
    const Emitter::Scope scope(e_);
    const Vec bytes = e_.vec();
    const std::size_t step = group_ == 1 ? e_.lanes() * sizeof(float) : spec_.format().depth;
    for (std::size_t first = 0; first < codes.count; first += step) {
      const std::size_t words = std::min(step, codes.count - first) / sizeof(float);
      e_.load(bytes, codes.first + first, FloatType::float32, words);
      if (top_bits_) e_.apply(VecOp::xor_bits, bytes, bytes, *top_bits_);
      e_.store(target + first * group_, bytes, FloatType::float32, step / sizeof(float));
    }
  }

  Emitter& e_;
  const PrefilterSpec& spec_;
  const ref::RowGeometry& row_;
  std::size_t group_;
  std::unique_ptr<RowDecoder> decoder_;
  Gp list_;
  Gp codes_;
  Gp terms_;
  Gp position_;
  std::optional<Vec> top_bits_;  ///< Flipping them subtracts 128 from each code.
};

}  // namespace

KernelPtr stage_kernel(Isa isa, const PrefilterSpec& spec) {
  return get_kernel<StageGenerator>(facts_of(isa).base, "top_k_stage", spec);
}

}  // namespace quantjit::jit
