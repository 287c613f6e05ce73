#include "jit/x86/tiles.h"

#include "jit/x86/vector_emitter.h"

namespace quantjit::jit {
namespace {

/// Loading a configuration with the palette 0 releases the tiles.
Code exchange_configurations(Emitter& e) {
  x86::Assembler& as = as_x86(e).assembler();
  as.sttilecfg(X86Emitter::native(at(e.gp(e.arg(sizeof(void*))))));
  as.ldtilecfg(X86Emitter::native(at(e.gp(e.arg(0)))));
  e.ret(0);
  return e.finish();
}

}  // namespace

TileShapes::TileShapes(std::size_t depth)
    : configuration_{.palette = 1},
      exchange_(find_or_generate(Isa::amx, "exchange_tiles", exchange_configurations)) {
  for (std::size_t tile = 0; tile < kFirstWeightTile + 2; ++tile) {
    const bool holds_codes = tile >= kFirstCodeTile && tile < kFirstWeightTile;
    configuration_.row_bytes[tile] =
        static_cast<std::uint16_t>(holds_codes ? depth : kTileRowBytes);
    configuration_.rows[tile] =
        static_cast<std::uint8_t>(tile >= kFirstWeightTile ? depth / 4 : kTileRowCount);
  }
}

}  // namespace quantjit::jit
