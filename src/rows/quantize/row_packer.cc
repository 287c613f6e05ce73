#include "rows/quantize/row_packer.h"

#include "rows/quantize/quantize_generator.h"

namespace quantjit {
namespace {

bool pack_by_reference(const PackerDesc& desc, const void* weights, std::size_t row,
                       std::uint8_t* packed) {
  return ref::quantize_row(desc.source_row(weights, row), desc.row, desc.range,
                           packed + row * desc.row.stride);
}

class ReferencePacker final : public RowPacker {
 public:
  explicit ReferencePacker(const PackerDesc& desc) : desc_(desc) {}

  std::size_t pack(const void* weights, std::size_t row, std::size_t end,
                   std::uint8_t* packed) const override {
    while (row < end && pack_by_reference(desc_, weights, row, packed)) ++row;
    return row;
  }

  std::size_t values_per_task() const override { return 1 << 13; }

 private:
  PackerDesc desc_;
};

class JitPacker final : public RowPacker {
 public:
  JitPacker(Isa isa, const PackerDesc& desc)
      : desc_(desc), kernel_(jit::quantize_kernel(isa, {desc.source, desc.row})) {}

  std::size_t pack(const void* weights, std::size_t row, std::size_t end,
                   std::uint8_t* packed) const override {
    for (; row < end; ++row) {
      const jit::QuantizeArgs args{desc_.source_row(weights, row).data,
                                   packed + row * desc_.row.stride, end - row};
      row += (*kernel_)(&args);
      if (row == end || !pack_by_reference(desc_, weights, row, packed)) break;
    }
    return row;
  }

  std::size_t values_per_task() const override { return 1 << 18; }

 private:
  PackerDesc desc_;
  jit::KernelPtr kernel_;
};

}  // namespace

std::unique_ptr<const RowPacker> make_engine(ReferenceBackend, const PackerDesc& desc) {
  return std::make_unique<ReferencePacker>(desc);
}

// The search for the least error is scalar code on every instruction set.
std::unique_ptr<const RowPacker> make_engine(JitBackend backend, const PackerDesc& desc) {
  if (desc.range == RangeMethod::min_error) return std::make_unique<ReferencePacker>(desc);
  return std::make_unique<JitPacker>(backend.isa, desc);
}

}  // namespace quantjit
