#include "gemm/int8/x86/products.h"

namespace quantjit::jit {
namespace {

constexpr VnniProduct kVnni;
constexpr WideningProduct kWidening;
constexpr WinogradProduct kWinograd;
constexpr std::array<ChainProduct, 3> kChains = {{{"chain1", 1}, {"chain2", 2}, {"chain4", 4}}};
constexpr Int4ChainProduct kInt4Chain;

}  // namespace

const Int8Product& choose_int8_product(const IsaFacts& isa, const ref::QuantizedMatrix& weights) {
  if (isa.has(kAvx512Vnni) || isa.has(kAvxVnni)) return kVnni;
  if (weights.bits == 4) return kInt4Chain;
  if (const std::size_t length = longest_safe_chain(weights); length != 0)
    return kChains.at(length / 2);
  // Winograd's product pays only where a core has more adders than multipliers, as at 256 bits. Its
  // cross terms cost a little per segment and per row, which small layers would notice.
  const bool is_large = weights.grouping.segment() >= 128 && weights.outputs >= 48;
  if (!isa.has(kAvx512) && is_large) return kWinograd;
  return kWidening;
}

}  // namespace quantjit::jit
