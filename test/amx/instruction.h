// Decodes AMX's integer instructions. All have this form, where the last two parts are optional:
//
//     C4 | R X B 00010 | 0 vvvv 0 pp | opcode | mod reg rm | scale index base | displacement
//
// R, X, B and vvvv are inverted. R, X and B are the fourth bits of reg, index, and rm or base.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace quantjit::test::amx {

enum class Operation {
  load_configuration,
  store_configuration,
  release,
  zero,
  load,
  store,
  multiply
};

struct Instruction {
  Operation operation = Operation::release;
  std::size_t length = 0;
  unsigned tile = 0;  ///< For a product, the sums.
  unsigned left = 0;
  unsigned right = 0;
  bool is_left_signed = false;
  bool is_right_signed = false;
  std::uint64_t address = 0;
  std::uint64_t stride = 0;

  bool operator==(const Instruction&) const = default;
};

/// The integer registers, by their numbers in an instruction.
using Registers = std::array<std::uint64_t, 16>;

/// Empty for any other instruction, and for an invalid encoding.
std::optional<Instruction> decode(const std::uint8_t* code, const Registers& registers);

}  // namespace quantjit::test::amx
