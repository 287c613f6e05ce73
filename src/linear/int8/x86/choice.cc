#include "linear/int8/x86/products.h"

namespace quantjit::jit {

const Int8Product& choose_int8_product(const IsaFacts& isa, const ref::QuantizedMatrix& weights) {
  static constexpr VnniProduct kVnni;
  static constexpr WideningProduct kWidening;
  static constexpr WinogradProduct kWinograd;
  if (isa.has(kAvx512Vnni) || isa.has(kAvxVnni)) return kVnni;
  // Winograd's product pays only where a core has more adders than multipliers, as at 256 bits. Its
  // cross terms cost a little per segment and per row, which small layers would notice.
  const bool is_large = weights.grouping.segment() >= 128 && weights.outputs >= 48;
  if (!isa.has(kAvx512) && is_large) return kWinograd;
  return kWidening;
}

}  // namespace quantjit::jit
