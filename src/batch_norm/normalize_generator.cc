#include "batch_norm/normalize_generator.h"

#include "base/checks.h"
#include "jit/output_stage.h"

namespace quantjit::jit {
namespace {

class NormalizeGenerator {
 public:
  NormalizeGenerator(Emitter& e, const NormalizeSpec& spec)
      : e_(e),
        spec_(spec),
        in_(e.gp(e.arg(offsetof(Args, in)))),
        out_(e.gp(e.arg(offsetof(Args, out)))),
        coefficients_(e.gp(e.arg(offsetof(Args, coefficients)))),
        factors_(e.vecs(kCoefficients)) {}

  // Across channels, the loads of the coefficients limit the speed, and most layers can spare one.
  Code generate() {
    const Gp rows = e_.gp();
    if (spec_.channels != 0) {
      const Label general = e_.label();
      e_.mov(rows, e_.arg(offsetof(Args, has_prescales)));
      e_.jump_if(rows, Cond::not_equal, 0, general);
      e_.fill(factors_[kPrescale], 1.0F);
      normalize_rows(rows, [&] { row_of_all_channels(kOffset); });
      e_.bind(general);
      normalize_rows(rows, [&] { row_of_all_channels(kPrescale); });
    } else {
      normalize_rows(rows, [&] { row_of_one_channel(); });
    }
    return e_.finish();
  }

 private:
  using Args = NormalizeArgs;
  static constexpr std::size_t kUnroll = 4 * kCoefficientRun;

  void normalize_rows(Gp rows, const std::function<void()>& normalize_row) {
    e_.mov(rows, e_.arg(offsetof(Args, rows)));
    e_.hot_loop([&](Label top) {
      normalize_row();
      e_.sub(rows, 1);
      e_.jump_if(rows, Cond::not_equal, 0, top);
    });
    if (spec_.streams) e_.finish_streaming();
    e_.ret(0);
  }

  Mem coefficient(std::size_t channel, std::size_t kind) const {
    return at(coefficients_) +
           coefficient_index(channel, static_cast<Coefficient>(kind)) * sizeof(float);
  }

  void row_of_all_channels(Coefficient first_loaded) {
    e_.mov(coefficients_, e_.arg(offsetof(Args, coefficients)));
    e_.for_pieces(spec_.channels, kUnroll, [&](std::size_t count) {
      normalize(count, first_loaded);
      e_.add(coefficients_, kUnroll * kCoefficients * sizeof(float));
    });
  }

  // The length is known only at run time, so the tail is taken in pieces of 32, 16, ... 1 values.
  void row_of_one_channel() {
    for (std::size_t kind = 0; kind < factors_.size(); ++kind)
      e_.broadcast(factors_[kind], coefficient(0, kind), FloatType::float32);
    const Gp left = e_.gp(e_.arg(offsetof(Args, length)));
    for (std::size_t count = kUnroll; count >= 1; count /= 2) {
      const Label again = e_.label();
      const Label done = e_.label();
      e_.jump_if(left, Cond::below, count, done);
      e_.bind(again);
      normalize(count, kCoefficients);
      e_.sub(left, count);
      if (count == kUnroll) e_.jump_if(left, Cond::above_equal, count, again);
      e_.bind(done);
    }
    e_.add(coefficients_, sizeof(float));
  }

  /// The coefficients before `first_loaded` are in their registers already.
  void normalize(std::size_t count, Coefficient first_loaded) {
    const Emitter::Scope scope(e_);
    const std::size_t size = size_of(spec_.type);
    const std::vector<Vec> values = e_.vecs(ceil_div(count, e_.lanes()));
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::size_t first = i * e_.lanes();
      for (std::size_t kind = first_loaded; kind < factors_.size(); ++kind) {
        e_.load(factors_[kind], coefficient(first, kind), FloatType::float32, e_.lanes());
      }
      e_.load(values[i], at(in_) + first * size, spec_.type, std::min(e_.lanes(), count - first));
      e_.fma(values[i], values[i], factors_[kPrescale], factors_[kOffset]);
      e_.fma(values[i], values[i], factors_[kScale], factors_[kBias]);
    }
    activate(e_, values, spec_.activation);
    if (spec_.streams && count % e_.lanes() == 0) {
      for (std::size_t i = 0; i < values.size(); ++i)
        e_.stream(at(out_) + i * e_.lanes() * size, values[i]);
    } else {
      store_output(e_, at(out_), values, {spec_.type}, count);
    }
    e_.add(in_, count * size);
    e_.add(out_, count * size);
  }

  Emitter& e_;
  const NormalizeSpec& spec_;
  Gp in_;
  Gp out_;
  Gp coefficients_;
  std::vector<Vec> factors_;
};

}  // namespace

KernelPtr normalize_kernel(Isa isa, const NormalizeSpec& spec) {
  return get_kernel<NormalizeGenerator>(facts_of(isa).base, "normalize", spec);
}

}  // namespace quantjit::jit
