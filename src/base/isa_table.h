// The one table of instruction sets. An `Isa` is only an ABI number; everything else that is known
// about it stands here. Tests, fuzzers and scripts iterate over this table.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

#include <quantjit/isa.h>

#include "base/description.h"

namespace quantjit {

/// A group of instructions that a CPU has or lacks as a whole. Sets of them are bit masks.
enum CpuFeature : unsigned {
  kAvx2 = 1U << 0,    ///< With FMA and F16C.
  kAvx512 = 1U << 1,  ///< F, BW, DQ and VL.
  kAvx512Vnni = 1U << 2,
  kNeon = 1U << 3,
  kNeonDot = 1U << 4,
  kNeonI8mm = 1U << 5,
  kAvxVnni = 1U << 6,
  kAmx = 1U << 7,  ///< The tiles, and their product of bytes.
};

struct IsaFacts {
  constexpr bool has(CpuFeature feature) const { return (features & feature) != 0; }

  Isa isa;
  std::string_view name;
  /// The same without its int8 extensions. All kernels but the int8 product's are shared with it.
  Isa base;
  unsigned features;  ///< What the CPU must have, and what generated code may use.
  std::size_t lanes;  ///< How many fp32 values a vector register holds.
  std::size_t vector_registers;
};

/// Of the rows that a CPU can run, the last is the fastest.
inline constexpr auto kIsaTable = std::to_array<IsaFacts>({
    {Isa::reference, "reference", Isa::reference, 0, 1, 0},
    {Isa::avx2, "avx2", Isa::avx2, kAvx2, 8, 16},
    {Isa::avx_vnni, "avx_vnni", Isa::avx2, kAvx2 | kAvxVnni, 8, 16},
    {Isa::avx512, "avx512", Isa::avx512, kAvx2 | kAvx512, 16, 32},
    {Isa::avx512_vnni, "avx512_vnni", Isa::avx512, kAvx2 | kAvx512 | kAvx512Vnni, 16, 32},
    {Isa::amx, "amx", Isa::avx512, kAvx2 | kAvx512 | kAvx512Vnni | kAmx, 16, 32},
    {Isa::neon, "neon", Isa::neon, kNeon, 4, 32},
    {Isa::neon_dot, "neon_dot", Isa::neon, kNeon | kNeonDot, 4, 32},
    {Isa::neon_i8mm, "neon_i8mm", Isa::neon, kNeon | kNeonDot | kNeonI8mm, 4, 32},
});

/// `isa` must be one of the enumerators.
constexpr const IsaFacts& facts_of(Isa isa) {
  return *std::ranges::find(kIsaTable, isa, &IsaFacts::isa);
}

template <>
inline constexpr auto kSpellings<Isa> = [] {
  std::array<std::string_view, kIsaTable.size()> names;
  for (const IsaFacts& row : kIsaTable) names.at(static_cast<std::size_t>(row.isa)) = row.name;
  return names;
}();

}  // namespace quantjit
