// Chooses among the engines that run generated code.
#include "linear/int8_engine.h"

namespace quantjit {

LinearEnginePtr make_engine(JitBackend backend, const LinearDesc& desc, LinearWeights weights) {
  const auto* matrix = std::get_if<ref::QuantizedMatrix>(&weights.weights);
  if (matrix == nullptr) {
    return make_float_engine(backend.isa, desc, std::get<std::vector<float>>(weights.weights),
                             std::move(weights.bias));
  }
#ifdef __x86_64__
  if (backend.isa == Isa::amx) return make_amx_engine(desc, *matrix, weights.bias);
#endif
  const IsaFacts& isa = facts_of(backend.isa);
  const jit::Int8Layout layout = jit::choose_layout(isa, *matrix);
  const Panels panels(matrix->outputs, isa.lanes, layout.product->tile_vectors(isa));
  return std::make_unique<Int8Engine>(backend.isa, desc,
                                      PackedInt8Weights(layout, panels, *matrix, weights.bias));
}

}  // namespace quantjit
