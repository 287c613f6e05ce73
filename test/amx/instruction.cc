#include "amx/instruction.h"

#include <cstring>

namespace quantjit::test::amx {
namespace {

enum Prefix : unsigned { kNone, k66, kF3, kF2 };

struct Fields {
  explicit Fields(const std::uint8_t* code)
      : high_bits(~unsigned{code[1]} >> 5U & 7U),
        extra(~unsigned{code[2]} >> 3U & 15U),
        prefix(code[2] & 3U),
        opcode(code[3]),
        mod(unsigned{code[4]} >> 6U),
        reg((unsigned{code[4]} >> 3U & 7U) | (high_bits & 4U) << 1U),
        rm(code[4] & 7U) {}

  unsigned base_number(unsigned low_bits) const { return low_bits | (high_bits & 1U) << 3U; }
  bool is_on_registers() const { return mod == 3; }
  bool has_index_byte() const { return rm == 4; }

  unsigned high_bits, extra, prefix, opcode, mod, reg, rm;
};

/// Sets the address without its index, the scaled index as the stride, and the length.
void read_memory_operand(const std::uint8_t* code, const Registers& registers, Instruction& out) {
  const Fields fields(code);
  const std::uint8_t* next = code + 5;
  unsigned base = fields.rm;
  if (fields.has_index_byte()) {
    const unsigned byte = *next++;
    const unsigned index = (byte >> 3U & 7U) | (fields.high_bits & 2U) << 2U;
    out.stride = index == 4 ? 0 : registers[index] << (byte >> 6U);
    base = byte & 7U;
  }
  const bool has_base = fields.mod != 0 || base != 5;
  std::int32_t displacement = 0;
  if (fields.mod == 1) displacement = *next < 128 ? *next : *next - 256;
  if (fields.mod == 1) ++next;
  if (fields.mod == 2 || !has_base) {
    std::memcpy(&displacement, next, sizeof(displacement));
    next += sizeof(displacement);
  }
  const std::uint64_t otherwise =
      fields.has_index_byte() ? 0 : reinterpret_cast<std::uint64_t>(next);
  out.address = (has_base ? registers[fields.base_number(base)] : otherwise) +
                static_cast<std::uint64_t>(std::int64_t{displacement});
  out.length = static_cast<std::size_t>(next - code);
}

std::optional<Operation> operation_of(const Fields& f) {
  if (f.opcode == 0x5E && f.is_on_registers()) return Operation::multiply;
  if (f.extra != 0) return {};
  if (f.opcode == 0x4B && !f.is_on_registers() && f.has_index_byte() && f.prefix != kNone)
    return f.prefix == kF3 ? Operation::store : Operation::load;
  if (f.opcode != 0x49 || (f.is_on_registers() && f.rm != 0)) return {};
  if (f.is_on_registers() && f.prefix == kF2) return Operation::zero;
  if (f.reg % 8 != 0) return {};
  if (f.prefix == kNone)
    return f.is_on_registers() ? Operation::release : Operation::load_configuration;
  if (f.prefix == k66 && !f.is_on_registers()) return Operation::store_configuration;
  return {};
}

}  // namespace

std::optional<Instruction> decode(const std::uint8_t* code, const Registers& registers) {
  if (code[0] != 0xC4 || (code[1] & 31U) != 2 || (code[2] & 0x84U) != 0) return {};
  const Fields fields(code);
  const std::optional<Operation> operation = operation_of(fields);
  if (!operation) return {};
  Instruction out{.operation = *operation, .length = 5, .tile = fields.reg};
  if (!fields.is_on_registers()) read_memory_operand(code, registers, out);
  if (operation == Operation::load_configuration || operation == Operation::store_configuration) {
    out.address += out.stride;
    out.stride = 0;
  } else if (operation == Operation::multiply) {
    out.left = fields.base_number(fields.rm);
    out.right = fields.extra;
    out.is_left_signed = fields.prefix == kF3 || fields.prefix == kF2;
    out.is_right_signed = fields.prefix == k66 || fields.prefix == kF2;
  }
  return out;
}

}  // namespace quantjit::test::amx
