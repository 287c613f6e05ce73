// The prefilter on AMX. The tiles multiply 32 rows by a panel, two vectors of queries at a time,
// and store the sums. Vector instructions then test the bound.
#include "jit/x86/tile_operands.h"
#include "top_k/prefilter.h"

namespace quantjit {
namespace jit {
namespace {

class AmxPrefilterGenerator {
 public:
  AmxPrefilterGenerator(Emitter& e, const PrefilterSpec& spec)
      : x_(as_x86(e)),
        spec_(spec),
        run_bytes_(spec.vectors * kTileRowBytes),
        test_(e, spec),
        codes_(e.gp(e.arg(offsetof(PrefilterArgs, codes)))),
        sums_(e.gp()) {}

  Code generate() {
    const Label top = x_.label();
    x_.bind(top);
    x_.mov(sums_, x_.arg(offsetof(PrefilterArgs, sums)));
    for (std::size_t first = 0; first < spec_.vectors; first += 2)
      multiply(first, std::min<std::size_t>(2, spec_.vectors - first));
    x_.repeat(kAmxRows / kTestedRows, [&] {
      const Tile tile{x_.vecs(kTestedRows * spec_.vectors), spec_.vectors};
      for (std::size_t i = 0; i < tile.sums.size(); ++i)
        x_.load_ints(tile.sums[i], at(sums_) + i * kTileRowBytes, 4);
      test_.take(tile);
      x_.add(sums_, kTestedRows * run_bytes_);
    });
    x_.add(codes_, kAmxRows * spec_.code_row_bytes());
    test_.jump_unless_done(top);
    x_.ret(0);
    return x_.finish();
  }

 private:
  static constexpr std::size_t kTestedRows = 4;

  void multiply(std::size_t first, std::size_t vectors) {
    const Emitter::Scope scope(x_);
    x86::Assembler& as = x_.assembler();
    const std::size_t stride = spec_.code_row_bytes();
    const Gp codes = x_.gp(codes_);
    const Gp weights = x_.gp();
    x_.address(weights, test_.weights() + first * kTileRowBytes);
    const auto for_each_sum = [&](const std::function<void(std::size_t, std::size_t)>& body) {
      for (std::size_t i = 0; i < 2 * vectors; ++i) body(i / vectors, i % vectors);
    };
    for_each_sum([&](std::size_t half, std::size_t i) {  // A stride of 0 repeats the starts.
      as.tileloadd(sum_tile(half, i), tile_at(x_, test_.starts() + (first + i) * kTileRowBytes, 0));
    });
    x_.repeat(stride / kAmxStep, [&] {
      for_each_sum([&](std::size_t half, std::size_t i) {
        if (i == 0)
          as.tileloadd(code_tile(half),
                       tile_at(x_, at(codes) + half * kTileRowCount * stride, stride));
        if (half == 0)
          as.tileloadd(weight_tile(i), tile_at(x_, at(weights) + i * kTileRowBytes, run_bytes_));
        as.tdpbusd(sum_tile(half, i), code_tile(half), weight_tile(i));
      });
      x_.add(codes, kAmxStep);
      x_.add(weights, kAmxStep / 4 * run_bytes_);
    });
    for_each_sum([&](std::size_t half, std::size_t i) {
      const Mem corner =
          at(sums_) + half * kTileRowCount * run_bytes_ + (first + i) * kTileRowBytes;
      as.tilestored(tile_at(x_, corner, run_bytes_), sum_tile(half, i));
    });
  }

  X86Emitter& x_;
  const PrefilterSpec& spec_;
  std::size_t run_bytes_;  ///< Four weights of every query, and also one row of sums.
  BoundTest test_;
  Gp codes_;
  Gp sums_;
};

KernelPtr amx_prefilter_kernel(Isa isa, const PrefilterSpec& spec) {
  return get_kernel<AmxPrefilterGenerator>(isa, "top_k_amx_prefilter", spec);
}

}  // namespace
}  // namespace jit

namespace {

class AmxPrefilter final : public Prefilter {
 public:
  explicit AmxPrefilter(const ref::RowGeometry& row)
      : Prefilter(Isa::amx, row, jit::amx_prefilter_kernel), tiles_(jit::kAmxStep) {}

 private:
  void test_panels(const Panels& panels, const Workspace& workspace, std::size_t count,
                   const RowSpan& upcoming) const override {
    const jit::TileScope scope(tiles_);
    Prefilter::test_panels(panels, workspace, count, upcoming);
  }

  jit::TileShapes tiles_;
};

}  // namespace

std::unique_ptr<const Prefilter> make_amx_prefilter(const ref::RowGeometry& row) {
  return std::make_unique<AmxPrefilter>(row);
}

}  // namespace quantjit
