// A random embedding request, and a float64 evaluation of it that shares no code with the library.
#pragma once

#include <vector>

#include <quantjit/embedding.h>

#include "support/fuzz.h"

namespace quantjit::test {

struct EmbeddingCase {
  /// Draws everything but the dimension. With `awkward`, some values are extreme or not finite.
  EmbeddingCase(Random& random, std::size_t dim, bool awkward);

  /// Call these after changing `spec` or `options`, so that the data matches them again.
  void draw_table(Random& random, bool awkward);
  void draw_bags(Random& random, std::size_t count, std::size_t longest);

  std::size_t index_limit() const { return row_map.empty() ? spec.rows : row_map.size(); }
  std::size_t out_rows() const {
    return options.mode == Pooling::none ? indices.size() : lengths.size();
  }

  struct Outcome {
    Status status;
    GuardedBuffer out;
    std::size_t skipped = 0;
  };
  /// Runs with every buffer against a guard page, and the inputs read-only.
  Outcome run(Isa isa, Edge edge, Executor* executor = nullptr) const;
  /// The same on other rows of the same shape.
  Outcome run_on(const EmbeddingTable& rows, Isa isa, Edge edge,
                 Executor* executor = nullptr) const;
  /// The output in float64, without gaps between rows, and before its scale and rounding.
  std::vector<double> exact() const;

  TableSpec spec;
  EmbeddingBagOptions options;
  std::vector<std::uint8_t> table;
  std::vector<std::int32_t> row_map;
  IndexType index_type;
  IndexType offset_type;
  bool weighted;
  std::size_t out_gap;
  std::vector<std::size_t> lengths;
  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> offsets;
  std::vector<float> weights;

 private:
  std::int64_t draw_index(Random& random) const;
  std::vector<double> exact_bag(std::size_t begin, std::size_t length) const;
};

/// Whether rows of this format hold integer codes with a scale and a bias.
bool is_float8(RowFormat format);
/// What an 8-bit float stands for: if every code is a number, and in one of the native formats.
double float8_number(std::uint8_t code, int exponent_bits, int bias);
double float8_value(std::uint8_t code, RowFormat format);

bool is_quantized(RowFormat format);
std::vector<RowFormat> quantized_formats();
/// The narrowest row that the format can hold.
std::size_t least_dim(RowFormat format);
/// Any format that can hold rows of this dimension, with the 8-bit ones drawn most often.
RowFormat draw_format(Random& random, std::size_t dim);

/// The scale (term 0) or the bias (term 1) of a quantized row, read by the layout's definition.
double stored_term(std::span<const std::uint8_t> table, const TableSpec& spec, std::size_t row,
                   std::size_t term);
/// One value of a packed table, read by the layout's definition.
double stored_value(std::span<const std::uint8_t> table, const TableSpec& spec, std::size_t row,
                    std::size_t column);

/// Draws a dimension that is mostly small, and sometimes wider than all vector registers together.
std::size_t draw_dim(Random& random);

}  // namespace quantjit::test
