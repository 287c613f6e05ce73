// Instruction sets. Every one of them gives the same bits.
#pragma once

#include <span>
#include <string_view>

#include <quantjit/export.h>
#include <quantjit/status.h>

namespace quantjit {

/// New ones are added at the end, so the order says nothing about speed; `available_isas` does.
/// `amx` and the `_vnni`, `_dot` and `_i8mm` variants differ from their base only in the integer
/// products of linear layers and searches.
enum class Isa {
  reference,  ///< Scalar C++; needs no generated code.
  avx2,       ///< With FMA and F16C.
  avx512,     ///< F, BW, DQ and VL.
  avx512_vnni,
  neon,
  neon_dot,
  neon_i8mm,
  avx_vnni,  ///< `avx2` with the 256-bit form of VNNI.
  amx,       ///< `avx512_vnni` with AMX's tiles, as on Xeons since 2023.
};

struct IsaChoice {
  Isa isa = Isa::reference;
  std::string_view reason;  ///< For logs; lives as long as the process.
};

/// The enumerator's spelling, such as "avx512_vnni".
QUANTJIT_API std::string_view isa_name(Isa isa);
QUANTJIT_API Result<Isa> parse_isa(std::string_view name);

/// What this process can run, from `reference` up to the fastest.
QUANTJIT_API std::span<const Isa> available_isas();

/// What a plan uses when its options name no instruction set: the one in the environment variable
/// QUANTJIT_ISA, or else the fastest available.
QUANTJIT_API Result<IsaChoice> default_isa();

}  // namespace quantjit
