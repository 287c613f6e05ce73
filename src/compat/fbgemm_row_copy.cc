// The kernel of the compatibility header for an output of bytes, which gets the quantized rows as
// they are. It has no arithmetic, so there is nothing to generate.
#include <cstring>

#include "base/prefetch.h"
#include "compat/fbgemm_formats.h"
#include "compat/fbgemm_kernel.h"
#include "embedding/diagnose.h"

namespace quantjit::fbgemm::detail {
namespace {

class CopyingKernel final : public Kernel {
 public:
  // These are FBGEMM's rules: it ignores `output_stride` for narrow rows, and cuts 8-bit ones to
  // it.
  CopyingKernel(const Config& config, const ref::RowGeometry& row)
      : index_type_(config.index_type),
        in_stride_(row.stride),
        out_stride_(config.is_n_bit ? in_stride_ : output_stride(config)),
        width_(std::min(in_stride_, out_stride_)),
        prefetched_bytes_(config.prefetches ? width_ : 0) {}

  void run(const Call& call) const override {
    const std::size_t count = to_size(call.output_size, "output_size");
    const std::size_t rows = to_size(call.data_size, "data_size");
    require_index_per_row(call);
    if (count == 0) return;
    checked_product(rows, in_stride_, "the table");
    checked_product(count, out_stride_, "the output");
    require(call.indices != nullptr, "indices is null");
    require(call.input != nullptr || rows == 0, "input is null");
    require(call.out != nullptr, "out is null");
    for (std::size_t i = 0; i < std::min(count, kRowsAhead); ++i) prefetch(call, i, rows);
    for (std::size_t i = 0; i < count; ++i) {
      if (i + kRowsAhead < count) prefetch(call, i + kRowsAhead, rows);
      const std::int64_t index = ref::load_index(call.indices, index_type_, i);
      if (static_cast<std::size_t>(index) >= rows)
        report_fault({gpu::RequestFault::index, index, 0, rows, i}, {1, count, false});
      std::memcpy(static_cast<std::uint8_t*>(call.out) + i * out_stride_,
                  row_at(call, static_cast<std::size_t>(index)), width_);
    }
  }

 private:
  static constexpr std::size_t kRowsAhead = 16;

  const std::uint8_t* row_at(const Call& call, std::size_t index) const {
    return static_cast<const std::uint8_t*>(call.input) + index * in_stride_;
  }

  void prefetch(const Call& call, std::size_t position, std::size_t rows) const {
    const auto index =
        static_cast<std::size_t>(ref::load_index(call.indices, index_type_, position));
    if (index < rows && prefetched_bytes_ != 0)
      prefetch_bytes(row_at(call, index), prefetched_bytes_);
  }

  IndexType index_type_;
  std::size_t in_stride_;
  std::size_t out_stride_;
  std::size_t width_;
  std::size_t prefetched_bytes_;
};

}  // namespace

std::unique_ptr<const Kernel> make_copying_kernel(const Config& config) {
  const ref::RowGeometry row = row_geometry(config);
  require(row.quantized() && config.no_bag,
          "uint8_t output is a copy of quantized rows, so it needs such a table and no_bag");
  require(!config.is_n_bit || config.output_bit_rate == config.bit_rate, "output_bit_rate is ",
          config.output_bit_rate, ", but uint8_t output has the table's bit_rate, ",
          config.bit_rate);
  require(config.is_n_bit || output_stride(config) >= row.dim, "output_stride is ",
          config.output_stride, ", less than block_size");
  return std::make_unique<CopyingKernel>(config, row);
}

}  // namespace quantjit::fbgemm::detail
