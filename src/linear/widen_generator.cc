#include "linear/widen_generator.h"

#include "jit/output_stage.h"
#include "jit/row_loops.h"

namespace quantjit::jit {
namespace {

class WidenGenerator {
 public:
  WidenGenerator(Emitter& e, const WidenSpec& spec)
      : e_(e), row_{e.gp(e.arg(offsetof(WidenArgs, in))), spec.type, spec.count} {}

  Code generate() {
    for_blocks(e_, row_, at(e_.gp(e_.arg(offsetof(WidenArgs, out)))), 32,
               [&](std::span<const Vec> values, std::size_t count, Mem out) {
                 store_output(e_, out, values, {}, count);
               });
    e_.ret(0);
    return e_.finish();
  }

 private:
  Emitter& e_;
  FloatRow row_;
};

}  // namespace

KernelPtr widen_kernel(Isa isa, const WidenSpec& spec) {
  return get_kernel<WidenGenerator>(facts_of(isa).base, "widen", spec);
}

}  // namespace quantjit::jit
