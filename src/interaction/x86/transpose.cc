#include "interaction/transpose.h"

#include "jit/x86/vector_emitter.h"

namespace quantjit::jit {
namespace {

/// Puts rows `first`, `first` + 4 and so on into the register's 128-bit parts. Inserting from
/// memory takes no shuffle unit.
void load_every_fourth_row(X86Emitter& x, Vec dst, std::span<const Mem> rows, std::size_t first,
                           std::size_t bytes) {
  const Emitter::Scope scope(x);
  const Vec part = x.vec();
  const auto insert = x.isa().has(kAvx512) ? x86::Inst::kIdVinsertf32x4 : x86::Inst::kIdVinsertf128;
  x.load_bytes(dst, rows[first], bytes);
  for (std::size_t row = first + 4; row < rows.size(); row += 4) {
    if (bytes == 16) {
      x.assembler().emit(insert, x.full(dst), x.full(dst), X86Emitter::native(rows[row], bytes),
                         row / 4);
    } else {
      x.load_bytes(part, rows[row], bytes);
      x.assembler().emit(insert, x.full(dst), x.full(dst), X86Emitter::xmm(part), row / 4);
    }
  }
}

}  // namespace

void load_transposed(Emitter& e, std::span<const Vec> values, std::span<const Mem> rows,
                     std::size_t count) {
  X86Emitter& x = as_x86(e);
  x86::Assembler& as = x.assembler();
  const Emitter::Scope scope(e);
  for (std::size_t i = 0; i < 4; ++i)
    load_every_fourth_row(x, values[i], rows, i, count * sizeof(float));
  const std::vector<Vec> pairs = e.vecs(4);
  for (const std::size_t i : {0U, 2U}) {
    as.vshufps(x.full(pairs[i]), x.full(values[i]), x.full(values[i + 1]), 0b01'00'01'00);
    as.vshufps(x.full(pairs[i + 1]), x.full(values[i]), x.full(values[i + 1]), 0b11'10'11'10);
  }
  for (const std::size_t i : {0U, 1U}) {
    as.vshufps(x.full(values[2 * i]), x.full(pairs[i]), x.full(pairs[i + 2]), 0b10'00'10'00);
    as.vshufps(x.full(values[2 * i + 1]), x.full(pairs[i]), x.full(pairs[i + 2]), 0b11'01'11'01);
  }
}

}  // namespace quantjit::jit
