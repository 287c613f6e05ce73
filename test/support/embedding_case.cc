#include "support/embedding_case.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>
#include <limits>

#include "ref/float8.h"
#include "ref/floats.h"
#include "support/expect.h"

namespace quantjit::test {
namespace {

/// There is no default case, so the compiler asks for each new format to be described here.
std::size_t bits_per_value(RowFormat format) {
  switch (format) {
    case RowFormat::int8:
    case RowFormat::int8_inline:
    case RowFormat::float8_e4m3:
    case RowFormat::float8_e5m2: return 8;
    case RowFormat::int4: return 4;
    case RowFormat::int2: return 2;
    case RowFormat::float16:
    case RowFormat::bfloat16: return 16;
    case RowFormat::float32: return 32;
  }
  throw std::logic_error("the tests do not know the format " + std::string(spelling(format)));
}

/// A row as docs/reference/rows.md draws it, worked out independently of RowGeometry.
struct Layout {
  explicit Layout(const TableSpec& spec)
      : format(spec.format),
        bits(bits_per_value(spec.format)),
        has_terms(is_quantized(format)),
        is_inline(spec.format == RowFormat::int8_inline) {
    const bool tbe = spec.layout == RowLayout::tbe;
    if (bits == 32 || (bits == 8 && !tbe)) type = FloatType::float32;
    if (spec.format == RowFormat::bfloat16) type = FloatType::bfloat16;
    const std::size_t value_bytes = (spec.dim * bits + 7) / 8;
    bytes = value_bytes + (has_terms && !is_inline ? 2 * size_of(type) : 0);
    codes_offset = tbe ? bytes - value_bytes : 0;
    floats_offset = !has_terms || tbe ? 0 : value_bytes;
    stride = std::max(spec.row_stride, bytes);
  }

  /// Reads value `i` of a float row, or the scale (0) or bias (1) of a quantized one.
  double load(const std::uint8_t* row, std::size_t i) const {
    if (is_float8(format)) return float8_value(row[i], format);
    if (!is_inline) return ref::load_float(row + floats_offset, type, i);
    std::uint32_t word = 0;
    for (std::size_t bit = 0; bit < 16; ++bit) word += (row[16 * i + bit] % 2U) << (16 + bit);
    return std::bit_cast<float>(word);
  }

  void store(std::uint8_t* row, std::size_t i, float value) const {
    if (is_float8(format)) {
      const ref::Float8Format& kind = format == RowFormat::float8_e4m3 ? ref::kE4M3 : ref::kE5M2;
      row[i] = ref::to_float8(value, kind).value_or(0x7e);
      return;
    }
    if (!is_inline) return ref::store_float(row + floats_offset, type, i, value);
    const auto word = std::bit_cast<std::uint32_t>(value);
    for (std::size_t bit = 0; bit < 16; ++bit) {
      std::uint8_t& code = row[16 * i + bit];
      code = static_cast<std::uint8_t>((code & 0xfeU) | (word >> (16 + bit) & 1U));
    }
  }

  RowFormat format;
  std::size_t bits;
  bool has_terms;
  bool is_inline;
  FloatType type = FloatType::float16;  ///< Of the scale and bias, or of a float row's values.
  std::size_t bytes;
  std::size_t codes_offset;
  std::size_t floats_offset;
  std::size_t stride;
};

}  // namespace

bool is_float8(RowFormat format) {
  return format == RowFormat::float8_e4m3 || format == RowFormat::float8_e5m2;
}

bool is_quantized(RowFormat format) { return bits_per_value(format) <= 8 && !is_float8(format); }

double float8_number(std::uint8_t code, int exponent_bits, int bias) {
  const int per_exponent = 128 >> exponent_bits;
  const int exponent = code % 128 / per_exponent;
  const double fraction = static_cast<double>(code % per_exponent) / per_exponent;
  return (code < 128 ? 1 : -1) * (exponent == 0 ? std::ldexp(fraction, 1 - bias)
                                                : std::ldexp(1 + fraction, exponent - bias));
}

double float8_value(std::uint8_t code, RowFormat format) {
  if (format == RowFormat::float8_e4m3) return code % 128 == 127 ? NAN : float8_number(code, 4, 7);
  if (code % 128 == 124) return code < 128 ? HUGE_VAL : -HUGE_VAL;
  return code % 128 > 124 ? NAN : float8_number(code, 5, 15);
}

std::vector<RowFormat> quantized_formats() {
  std::vector<RowFormat> formats;
  std::ranges::copy_if(enumerators<RowFormat>(), std::back_inserter(formats), is_quantized);
  return formats;
}

std::size_t least_dim(RowFormat format) { return format == RowFormat::int8_inline ? 32 : 1; }

RowFormat draw_format(Random& random, std::size_t dim) {
  const RowFormat format = random.one_in(3) ? random.pick({RowFormat::int8, RowFormat::int8_inline})
                                            : random.any<RowFormat>();
  return dim < least_dim(format) ? RowFormat::int8 : format;
}

double stored_term(std::span<const std::uint8_t> table, const TableSpec& spec, std::size_t row,
                   std::size_t term) {
  const Layout layout(spec);
  return layout.load(&table[row * layout.stride], term);
}

double stored_value(std::span<const std::uint8_t> table, const TableSpec& spec, std::size_t row,
                    std::size_t column) {
  const Layout layout(spec);
  const std::uint8_t* bytes = &table[row * layout.stride];
  if (!layout.has_terms) return layout.load(bytes, column);
  const std::size_t per_byte = 8 / layout.bits;
  const unsigned byte = bytes[layout.codes_offset + column / per_byte];
  const unsigned code = (byte >> column % per_byte * layout.bits) % (1U << layout.bits);
  return layout.load(bytes, 0) * code + layout.load(bytes, 1);
}

std::size_t draw_dim(Random& random) {
  return random.one_in(4) ? 16 * random.between(1, 16)
                          : random.between(1, random.pick<std::size_t>({20, 70, 140, 1000}));
}

EmbeddingCase::EmbeddingCase(Random& random, std::size_t dim, bool awkward)
    : spec{.dim = dim, .format = draw_format(random, dim), .layout = random.any<RowLayout>()},
      options{.mode = random.any<Pooling>(),
              .offsets = random.any<OffsetFormat>(),
              .output = random.output_format()},
      index_type(random.any<IndexType>()),
      offset_type(random.any<IndexType>()),
      weighted(options.mode != Pooling::max && random.one_in(2)),
      out_gap(random.one_in(2) ? 0 : random.between(1, 9)) {
  if (options.mode != Pooling::none) options.weights = random.any<WeightFormat>();
  if (random.one_in(3)) options.pruning = Pruning::minus_one;
  if (random.one_in(4)) options.on_bad_index = OnBadIndex::skip;
  draw_table(random, awkward);
  if (random.one_in(4)) row_map.resize(random.between(1, 2 * spec.rows));
  for (std::int32_t& row : row_map) {
    row = random.one_in(5) ? -1 : static_cast<std::int32_t>(random.between(0, spec.rows - 1));
  }
  if (random.one_in(3)) options.padding_idx = random.between(0, index_limit() - 1);
  const auto longest = random.one_in(30) ? random.pick<std::size_t>({513, 514, 1100})
                                         : random.pick<std::size_t>({1, 3, 20, 150});
  draw_bags(random, random.between(0, longest < 20 && dim < 100 ? 300 : 5), longest);
}

void EmbeddingCase::draw_table(Random& random, bool awkward) {
  spec.row_stride = 0;
  if (random.one_in(3)) spec.row_stride = Layout(spec).bytes + random.between(0, 40);
  const Layout layout(spec);
  spec.rows = random.between(1, 30);
  table.resize((spec.rows - 1) * layout.stride + layout.bytes);
  for (std::uint8_t& byte : table) byte = static_cast<std::uint8_t>(random.bits());
  for (std::size_t row = 0; row < spec.rows; ++row) {
    for (std::size_t i = 0; i < (layout.has_terms ? 2 : spec.dim); ++i) {
      layout.store(&table[row * layout.stride], i,
                   awkward && random.one_in(8) ? random.awkward_float() : random.gaussian());
    }
  }
}

std::int64_t EmbeddingCase::draw_index(Random& random) const {
  const auto limit = static_cast<std::int64_t>(index_limit());
  if (options.padding_idx && random.one_in(5)) return *options.padding_idx;
  if (options.pruning == Pruning::minus_one && random.one_in(5)) return -1;
  if (options.on_bad_index == OnBadIndex::skip && random.one_in(5)) {
    return random.pick<std::int64_t>({limit, -1, -2, std::numeric_limits<std::int32_t>::min()});
  }
  if (random.one_in(5)) return random.one_in(2) ? 0 : limit - 1;  // Next to the guard pages.
  return static_cast<std::int64_t>(random.between(0, index_limit() - 1));
}

void EmbeddingCase::draw_bags(Random& random, std::size_t count, std::size_t longest) {
  lengths.resize(count);
  indices.clear();
  offsets.clear();
  for (std::size_t& length : lengths) {
    length = random.one_in(3) ? longest : random.between(0, longest);
    offsets.push_back(static_cast<std::int64_t>(
        options.offsets == OffsetFormat::lengths ? length : indices.size()));
    for (std::size_t i = 0; i < length; ++i) indices.push_back(draw_index(random));
  }
  if (options.offsets == OffsetFormat::starts_and_end) offsets.push_back(std::ssize(indices));
  if (options.mode == Pooling::none) offsets.clear();
  const bool positional = options.weights == WeightFormat::positional;
  weights = random.gaussians(weighted ? (positional ? longest : indices.size()) : 0);
}

EmbeddingCase::Outcome EmbeddingCase::run(Isa isa, Edge edge, Executor* executor) const {
  const GuardedBuffer rows = guarded_copy(table, edge);
  return run_on(must(EmbeddingTable::from_packed(rows.as(), spec)), isa, edge, executor);
}

EmbeddingCase::Outcome EmbeddingCase::run_on(const EmbeddingTable& rows, Isa isa, Edge edge,
                                             Executor* executor) const {
  const GuardedBuffer map = guarded_copy(row_map, edge);
  EmbeddingBagOptions chosen = options;
  chosen.row_map = map.as<const std::int32_t>();
  chosen.isa = isa;
  const auto bag = must(EmbeddingBag::create(rows, chosen));
  EXPECT_EQ(bag.isa(), isa);

  const std::size_t stride = spec.dim + out_gap;
  const std::size_t extent = out_rows() == 0 ? 0 : out_rows() * stride - out_gap;
  Outcome outcome{{}, GuardedBuffer(extent * size_of(options.output.type), edge)};
  outcome.status =
      bag.run({guarded_indices(indices, index_type, edge).indices(index_type),
               guarded_indices(offsets, offset_type, edge).indices(offset_type),
               guarded_copy(weights, edge).as<const float>()},
              outcome.out.floats(options.output.type),
              {.out_stride = stride, .executor = executor, .skipped = &outcome.skipped});
  return outcome;
}

std::vector<double> EmbeddingCase::exact_bag(std::size_t begin, std::size_t length) const {
  std::vector<double> pooled(spec.dim);
  double divisor = 0;
  bool is_first = true;
  for (std::size_t i = 0; i < length; ++i) {
    std::int64_t row = indices[begin + i];
    if (row == options.padding_idx) continue;
    ++divisor;
    if (row < 0 || static_cast<std::size_t>(row) >= index_limit()) continue;
    if (!row_map.empty()) row = row_map[static_cast<std::size_t>(row)];
    if (row < 0) continue;
    const double weight =
        weighted ? weights[options.weights == WeightFormat::positional ? i : begin + i] : 1;
    for (std::size_t column = 0; column < spec.dim; ++column) {
      const double value =
          weight * stored_value(table, spec, static_cast<std::size_t>(row), column);
      const bool takes_max = options.mode == Pooling::max && !is_first;
      pooled[column] = takes_max ? std::max(pooled[column], value) : pooled[column] + value;
    }
    is_first = false;
  }
  for (double& value : pooled) value /= options.mode == Pooling::mean ? std::max(divisor, 1.0) : 1;
  return pooled;
}

std::vector<double> EmbeddingCase::exact() const {
  std::vector<double> out;
  for (std::size_t bag = 0, begin = 0; bag < out_rows(); ++bag) {
    const std::size_t length = options.mode == Pooling::none ? 1 : lengths[bag];
    const std::vector<double> pooled = exact_bag(begin, length);
    out.insert(out.end(), pooled.begin(), pooled.end());
    begin += length;
  }
  return out;
}

}  // namespace quantjit::test
