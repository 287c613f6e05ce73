#include "rows/quantize/row_quantizer.h"

#include <atomic>

#include "base/checks.h"
#include "jit/isa_choice.h"
#include "ref/inline_rows.h"
#include "rows/table_spec.h"
#include "threads/parallel.h"

namespace quantjit {

RowQuantizer::RowQuantizer(ConstFloatSpan weights, const TableSpec& spec,
                           const QuantizeOptions& options, std::size_t first_row)
    : weights_(weights),
      rows_(spec.rows),
      first_row_(first_row),
      desc_{weights.type(), checked_geometry(spec), options.range},
      executor_(options.executor) {
  require_enum(weights.type(), "the weights' type");
  validate(options);
  require(options.range == RangeMethod::min_max || geometry().bits < 8,
          "min_error is for int4 and int2 rows, not ", spelling(spec.format));
  require_exact_size(weights, checked_product(spec.rows, spec.dim, "the table"), "weights");
  packer_ = with_isa(options.isa, [&](Isa isa) { return engine_for(backend_of(isa), desc_); });
}

std::size_t RowQuantizer::pack(std::size_t begin, std::size_t end, std::uint8_t* packed) const {
  const std::size_t stride = geometry().stride;
  const std::size_t row = packer_->pack(weights_.data(), begin, end, packed);
  for (std::size_t i = begin; stride > geometry().row_bytes && i < row; ++i) {
    std::fill(packed + i * stride + geometry().row_bytes, packed + (i + 1) * stride, 0);
  }
  return row;
}

void RowQuantizer::pack_all(std::uint8_t* packed) const {
  std::atomic<std::size_t> first_refused = rows_;
  parallel_ranges(
      executor_, rows_, packer_->values_per_task() / geometry().dim,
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
                         spelling(geometry().format), ": ", parts...));
  };
  const ref::SourceRow values = source(row);
  for (std::size_t i = 0; i < values.size; ++i) {
    if (!ref::can_store(values[i], geometry())) return refuse("column ", i, " is ", values[i]);
  }
  const ref::Range range = ref::find_range(values);
  if (geometry().has_inline_terms()) {
    return refuse("its largest magnitude is ", std::max(-range.min, range.max), ", outside [",
                  ref::kLeastInlineMagnitude, ", ", ref::kInlineMagnitudeLimit, ") and not zero");
  }
  return refuse("its values span [", range.min, ", ", range.max, "], too far for a ",
                spelling(geometry().float_type), " scale and bias");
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
