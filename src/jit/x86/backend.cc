#include "jit/backend.h"

#include "jit/x86/vector_emitter.h"

namespace quantjit::jit {

// asmjit's detection also checks that the operating system saves the registers.
bool cpu_supports(Isa isa) {
  const auto& cpu = asmjit::CpuInfo::host().features().x86();
  const bool avx2 = cpu.hasAVX2() && cpu.hasFMA() && cpu.hasF16C();
  const bool avx512 =
      avx2 && cpu.hasAVX512_F() && cpu.hasAVX512_BW() && cpu.hasAVX512_DQ() && cpu.hasAVX512_VL();
  switch (isa) {
    case Isa::avx2: return avx2;
    case Isa::avx512: return avx512;
    case Isa::avx512_vnni: return avx512 && cpu.hasAVX512_VNNI();
    default: return false;
  }
}

TileShape tile_shape(Isa isa) { return isa == Isa::avx2 ? TileShape{2, 8} : TileShape{4, 16}; }

// Without VNNI the byte product saturates, so both sides are widened to 16 bits. AVX2 cores have
// more adders than multipliers, which is what crossing needs to pay.
DotFormat dot_format(Isa isa) {
  if (isa == Isa::avx512_vnni) return {.depth = 4};
  return {.depth = 2, .code_bytes = 2, .is_crossed = isa == Isa::avx2};
}

std::unique_ptr<Emitter> make_emitter(Isa isa) {
  return isa == Isa::avx2 ? make_avx2_emitter() : make_avx512_emitter(isa == Isa::avx512_vnni);
}

}  // namespace quantjit::jit
