#include "linear/cross_generator.h"

namespace quantjit::jit {
namespace {

class CrossGenerator {
 public:
  CrossGenerator(Emitter& e, const CrossSpec& spec) : e_(e), spec_(spec) {}

  Code generate() {
    const Gp x0 = e_.gp(e_.arg(offsetof(CrossArgs, x0)));
    const Gp x = e_.gp(e_.arg(offsetof(CrossArgs, x)));
    const Gp y = e_.gp(e_.arg(offsetof(CrossArgs, y)));
    const Gp offset = e_.gp(0);
    const Vec result = e_.vec();
    const Vec term = e_.vec();
    e_.for_pieces(spec_.count, e_.lanes(), [&](std::size_t count) {
      e_.load(result, at(y, offset, 1), FloatType::float32, count);
      e_.load(term, at(x0, offset, 1), FloatType::float32, count);
      e_.mul(result, term, result);
      e_.load(term, at(x, offset, 1), FloatType::float32, count);
      e_.add(result, result, term);
      e_.store(at(y, offset, 1), result, FloatType::float32, count);
      e_.add(offset, count * sizeof(float));
    });
    e_.ret(0);
    return e_.finish();
  }

 private:
  Emitter& e_;
  const CrossSpec& spec_;
};

}  // namespace

KernelPtr cross_kernel(Isa isa, const CrossSpec& spec) {
  return get_kernel<CrossGenerator>(facts_of(isa).base, "cross", spec);
}

}  // namespace quantjit::jit
