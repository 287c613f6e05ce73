#include "linear/cross_stage.h"

#include "threads/parallel.h"

namespace quantjit::jit {

struct CrossArgs {
  const float* x0;
  const float* x;
  void* y;
};

struct CrossSpec {
  std::size_t count = 0;
};

}  // namespace quantjit::jit

template <>
inline constexpr auto quantjit::kFields<quantjit::jit::CrossSpec> =
    fields(field("count", &jit::CrossSpec::count));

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

}  // namespace quantjit::jit

namespace quantjit {

CrossStage::CrossStage(Isa isa, std::size_t outputs) : outputs_(outputs) {
  if (isa != Isa::reference)
    kernel_ =
        jit::get_kernel<jit::CrossGenerator>(facts_of(isa).base, "cross", jit::CrossSpec{outputs});
}

void CrossStage::run(const LinearCall& call, Executor* executor) const {
  if (call.x0 == nullptr) return;
  const std::size_t grain = (std::size_t{1} << 15) / outputs_;
  parallel_ranges(executor, call.rows, grain, [&](std::size_t begin, std::size_t end) {
    for (std::size_t row = begin; row < end; ++row) {
      const jit::CrossArgs args{call.x0 + row * outputs_, call.x + row * outputs_,
                                call.out + row * call.out_stride_bytes};
      if (kernel_) {
        (*kernel_)(&args);
      } else {
        ref::cross_row(args.x0, args.x, outputs_, args.y);
      }
    }
  });
}

}  // namespace quantjit
