#include "embedding/row_quantizer.h"

#include <atomic>
#include <cmath>

#include "checks.h"
#include "embedding/table_spec.h"
#include "isa_choice.h"
#include "jit/quantize_generator.h"
#include "parallel.h"

namespace quantjit {

RowQuantizer::RowQuantizer(ConstFloatSpan weights, const TableSpec& spec,
                           const QuantizeOptions& options, std::size_t first_row)
    : weights_(weights),
      rows_(spec.rows),
      first_row_(first_row),
      geometry_(checked_geometry(spec)),
      options_(options) {
  require_enum(weights.type(), FloatType::bfloat16, "the weights' type");
  require_enum(options.range, RangeMethod::min_error, "the range method");
  require(options.range == RangeMethod::min_max || geometry_.bits < 8,
          "min_error is for int4 and int2 rows, not ", ref::format_name(spec.format));
  require_exact_size(weights, checked_product(spec.rows, spec.dim, "the table"), "weights");
  kernel_ = with_isa(options.isa, [&](Isa isa) {
    const bool generates = isa != Isa::reference && options.range == RangeMethod::min_max;
    return generates ? jit::quantize_kernel(isa, weights.type(), geometry_) : nullptr;
  });
}

ref::SourceRow RowQuantizer::source(std::size_t row) const {
  const std::size_t offset = row * geometry_.dim * size_of(weights_.type());
  return {static_cast<const char*>(weights_.data()) + offset, weights_.type(), geometry_.dim};
}

std::size_t RowQuantizer::pack(std::size_t begin, std::size_t end, std::uint8_t* packed) const {
  const std::size_t stride = geometry_.stride;
  std::size_t row = begin;
  for (; row < end; ++row) {
    if (kernel_) {
      const jit::QuantizeArgs args{source(row).data, packed + row * stride, end - row};
      row += (*kernel_)(&args);
      if (row == end) break;
    }
    if (!ref::quantize_row(source(row), geometry_, options_.range, packed + row * stride)) break;
  }
  for (std::size_t i = begin; stride > geometry_.row_bytes && i < row; ++i) {
    std::fill(packed + i * stride + geometry_.row_bytes, packed + (i + 1) * stride, 0);
  }
  return row;
}

void RowQuantizer::pack_all(std::uint8_t* packed) const {
  const std::size_t values_per_task = kernel_ ? 1 << 18 : 1 << 13;
  std::atomic<std::size_t> first_refused = rows_;
  parallel_ranges(
      options_.executor, rows_, values_per_task / geometry_.dim,
      [&](std::size_t begin, std::size_t end) {
        std::size_t known = first_refused;
        if (begin > known) return;
        const std::size_t row = pack(begin, end, packed);
        while (row < std::min(end, known) && !first_refused.compare_exchange_weak(known, row)) {
        }
      });
  if (first_refused != rows_) unwrap(refusal(first_refused));
}

Status RowQuantizer::refusal(std::size_t row) const {
  const auto refuse = [&](const auto&... parts) {
    return Status(StatusCode::invalid_argument,
                  concat("row ", first_row_ + row, " cannot be stored as ",
                         ref::format_name(geometry_.format), ": ", parts...));
  };
  const ref::SourceRow values = source(row);
  for (std::size_t i = 0; i < values.size; ++i) {
    const bool finite = std::isfinite(values[i]);
    if (geometry_.quantized()
            ? !finite
            : finite && std::isinf(ref::round_to(geometry_.float_type, values[i]))) {
      return refuse("column ", i, " is ", values[i]);
    }
  }
  const ref::Range range = ref::find_range(values);
  return refuse("its values span [", range.min, ", ", range.max, "], too far for a ",
                type_name(geometry_.float_type), " scale and bias");
}

Status quantize_rows(ConstFloatSpan weights, const TableSpec& spec, std::span<std::uint8_t> packed,
                     const QuantizeOptions& options) {
  return guarded([&] {
    const RowQuantizer quantizer(weights, spec, options);
    require_size(packed, quantizer.packed_size(), "the packed buffer");
    require_apart(packed.first(quantizer.packed_size()), weights, "the weights");
    quantizer.pack_all(packed.data());
  });
}

}  // namespace quantjit
