#include "amx/tile_unit.h"

#include <bit>
#include <csignal>
#include <cstring>

namespace quantjit::test::amx {
namespace {

std::int32_t value_of(std::uint8_t byte, bool is_signed) {
  return is_signed && byte >= 128 ? byte - 256 : byte;
}

}  // namespace

std::optional<Fault> TileUnit::configure(const Configuration& wanted) {
  if (wanted.palette > 1) return Fault{SIGSEGV, "the palette is unknown"};
  if (wanted.palette == 1 && wanted.reserved != Configuration().reserved)
    return Fault{SIGSEGV, "a reserved byte is set"};
  for (unsigned tile = 0; wanted.palette == 1 && tile < wanted.rows.size(); ++tile) {
    const unsigned rows = wanted.rows[tile];
    const unsigned bytes = wanted.row_bytes[tile];
    if (rows > (tile < kTiles ? kMostRows : 0) || bytes > kMostRowBytes ||
        (rows == 0) != (bytes == 0))
      return Fault{SIGSEGV, "a tile's shape is invalid"};
  }
  shapes_ = wanted.palette == 1 ? wanted : Configuration();
  tiles_ = {};
  return {};
}

std::optional<Fault> TileUnit::move_rows(const Instruction& instruction) {
  const unsigned rows = shapes_.rows[instruction.tile];
  const unsigned bytes = shapes_.row_bytes[instruction.tile];
  if (bytes % 4 != 0 || shapes_.first_row >= rows)
    return Fault{SIGILL, "such a tile cannot be moved"};
  for (unsigned row = shapes_.first_row; row < rows; ++row) {
    void* memory = std::bit_cast<void*>(instruction.address + row * instruction.stride);
    void* own = tiles_[instruction.tile][row].data();
    const bool is_load = instruction.operation == Operation::load;
    std::memcpy(is_load ? own : memory, is_load ? memory : own, bytes);
  }
  return {};
}

std::optional<Fault> TileUnit::multiply(const Instruction& instruction) {
  const auto [sums, left, right] =
      std::array{instruction.tile, instruction.left, instruction.right};
  if (!is_usable(left) || !is_usable(right)) return Fault{SIGILL, "an operand is not configured"};
  if (sums == left || sums == right || left == right) return Fault{SIGILL, "a tile is named twice"};
  const auto& bytes = shapes_.row_bytes;
  if (shapes_.rows[sums] != shapes_.rows[left] || bytes[sums] != bytes[right] ||
      bytes[left] != 4 * shapes_.rows[right] || bytes[sums] % 4 != 0) {
    return Fault{SIGILL, "the shapes of a product do not match"};
  }
  // Bytes outside a tile's shape are zeros, so the product may take them all.
  constexpr unsigned kColumns = kMostRowBytes / 4;
  std::array<std::array<std::int16_t, kMostRowBytes>, kColumns> columns{};
  for (unsigned i = 0; i < kColumns * kMostRowBytes; ++i) {
    const unsigned k = i % kMostRowBytes;
    const std::uint8_t byte = tiles_[right][k / 4][i / kMostRowBytes * 4 + k % 4];
    columns[i / kMostRowBytes][k] =
        static_cast<std::int16_t>(value_of(byte, instruction.is_right_signed));
  }
  for (unsigned row = 0; row < shapes_.rows[sums]; ++row) {
    std::array<std::int16_t, kMostRowBytes> values{};
    for (unsigned k = 0; k < kMostRowBytes; ++k)
      values[k] =
          static_cast<std::int16_t>(value_of(tiles_[left][row][k], instruction.is_left_signed));
    auto totals = std::bit_cast<std::array<std::uint32_t, kColumns>>(tiles_[sums][row]);
    for (unsigned column = 0; column < kColumns; ++column) {
      std::int32_t sum = 0;
      for (unsigned k = 0; k < kMostRowBytes; ++k) sum += values[k] * columns[column][k];
      totals[column] += static_cast<std::uint32_t>(sum);
    }
    tiles_[sums][row] = std::bit_cast<Tile::value_type>(totals);
  }
  return {};
}

std::optional<Fault> TileUnit::execute(const Instruction& instruction, bool may_use_data) {
  auto* memory = std::bit_cast<void*>(instruction.address);
  Configuration wanted;
  switch (instruction.operation) {
    case Operation::store_configuration: std::memcpy(memory, &shapes_, sizeof(shapes_)); return {};
    case Operation::load_configuration:
      std::memcpy(static_cast<void*>(&wanted), memory, sizeof(wanted));
      return configure(wanted);
    case Operation::release: return configure(wanted);
    default: break;
  }
  if (!may_use_data) return Fault{SIGILL, "the process has not asked for the tiles"};
  if (!is_usable(instruction.tile)) return Fault{SIGILL, "the tile is not configured"};
  std::optional<Fault> fault;
  if (instruction.operation == Operation::zero) {
    tiles_[instruction.tile] = {};
  } else {
    fault = instruction.operation == Operation::multiply ? multiply(instruction)
                                                         : move_rows(instruction);
  }
  shapes_.first_row = 0;
  return fault;
}

}  // namespace quantjit::test::amx
