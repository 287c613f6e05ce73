#include "gemm/int8/x86/amx_generator.h"

#include "gemm/int8/x86/amx_epilogue.h"
#include "jit/x86/tile_operands.h"

namespace quantjit::jit {
namespace {

/// A panel serves this many blocks, which share the work of fetching the next one.
constexpr std::size_t kBlocksPerPanel = 4;

class AmxGenerator {
 public:
  AmxGenerator(Emitter& e, const AmxKernelSpec& spec)
      : x_(as_x86(e)),
        spec_(spec),
        layout_(spec.layout),
        depth_(amx_depth(layout_)),
        vectors_(ceil_div(spec.columns, e.lanes())),
        run_bytes_(vectors_ * kTileRowBytes),
        epilogue_(e, spec),
        codes_(e.gp()),
        weights_(e.gp()),
        rows_(e.gp(e.arg(offsetof(AmxArgs, rows)))),
        next_panel_(e.gp(e.arg(offsetof(AmxArgs, next_panel)))),
        widened_(e.gp(e.arg(offsetof(AmxArgs, workspace)))),
        segment_terms_(e.local()) {}

  Code generate() {
    for (std::size_t i = 0; i < block_.size(); ++i) {
      block_[i] = x_.local();
      copy(block_[i], x_.arg(offsetof(AmxArgs, first) + i * sizeof(std::uintptr_t)));
    }
    const Gp blocks = x_.gp(x_.arg(offsetof(AmxArgs, blocks)));
    const Label top = x_.label();
    x_.bind(top);
    multiply_block();
    for (std::size_t i = 0; i < block_.size(); ++i)
      copy(block_[i], block_[i], x_.arg(offsetof(AmxArgs, step) + i * sizeof(std::uintptr_t)));
    x_.sub(blocks, 1);
    x_.jump_if(blocks, Cond::not_equal, 0, top);
    if (layout_.grouping.segments() == 1) epilogue_.take_rows(kTiledRows);
    x_.ret(0);
    return x_.finish();
  }

 private:
  enum Address { kCodes, kTerms, kPanel, kOut };  // The members of AmxBlock.

  bool is_int4() const { return layout_.bits == 4; }
  std::size_t step_bytes() const { return depth_ / 4 * run_bytes_ * layout_.bits / 8; }

  void copy(Mem to, Mem from, Operand more = 0) {
    const Emitter::Scope scope(x_);
    const Gp value = x_.gp(from);
    x_.add(value, more);
    x_.store(to, value);
  }

  /// Calls `body` for the upper half of the block's rows, and for the lower one if it has any.
  void for_each_half(const std::function<void(std::size_t)>& body) {
    const Label done = x_.label();
    body(0);
    x_.jump_if(rows_, Cond::below_equal, kTileRowCount, done);
    body(1);
    x_.bind(done);
  }

  void multiply_block() {
    const bool has_segments = layout_.grouping.segments() > 1;
    x_.mov(codes_, block_[kCodes]);
    x_.mov(weights_, block_[kPanel]);
    copy(segment_terms_, block_[kTerms]);
    if (has_segments) epilogue_.clear_totals();
    x_.for_pieces(layout_.grouping.inputs, layout_.grouping.segment(), [&](std::size_t inputs) {
      multiply_segment(inputs);
      const Mem sums = epilogue_.start_sums();
      constexpr std::size_t kStride = kAmxBlockColumns * sizeof(std::int32_t);
      for_each_half([&](std::size_t half) {
        for (std::size_t i = 0; i < vectors_; ++i) {
          const Mem corner = sums + half * kTileRowCount * kStride + i * kTileRowBytes;
          x_.assembler().tilestored(tile_at(x_, corner, kStride), sum_tile(half, i));
        }
      });
      epilogue_.enqueue(weights_, inputs, segment_terms_, block_[kOut]);
      x_.add(segment_terms_, static_cast<int>(sizeof(SegmentTerms)));
    });
    if (has_segments) epilogue_.store_totals(weights_, segment_terms_, block_[kOut]);
  }

  // The last step may read weights beyond the segment's. Their codes are zeros.
  void multiply_segment(std::size_t inputs) {
    const std::size_t width = vectors_ * x_.lanes();
    const std::size_t steps = ceil_div(inputs, depth_);
    const std::size_t rows_per_step = ceil_div(kTiledRows, steps);
    x_.add(weights_, layout_.block_offset(width));
    for (std::size_t i = 0; i < 2 * vectors_; ++i)
      x_.assembler().tilezero(sum_tile(i / vectors_, i % vectors_));
    if (is_int4()) widen_weights(at(weights_));
    const std::size_t alike = is_int4() ? steps - 1 : steps;
    loop(alike, [&] { step(rows_per_step, is_int4()); });
    if (alike != steps) step(rows_per_step, false);
    x_.add(weights_,
           layout_.product->block_bytes({inputs, width, layout_.bits}) - steps * step_bytes());
  }

  void loop(std::size_t count, const std::function<void()>& body) {
    if (count < 2) return x_.repeat(count, body);
    const Emitter::Scope scope(x_);
    const Gp left = x_.gp(count);
    x_.hot_loop([&](Label top) {
      body();
      x_.sub(left, 1);
      x_.jump_if(left, Cond::not_equal, 0, top);
    });
  }

  void step(std::size_t finished_rows, bool widens_next) {
    for_each_half([&](std::size_t half) {
      load(code_tile(half), tile_at(x_, at(codes_) + half * kTileRowCount * depth_, depth_),
           spec_.keeps_weights);
      for (std::size_t i = 0; i < vectors_; ++i) {
        if (half == 0) {
          const Mem first = at(is_int4() ? widened_ : weights_) + i * kTileRowBytes;
          load(weight_tile(i), tile_at(x_, first, run_bytes_), !spec_.keeps_weights && !is_int4());
        }
        x_.assembler().tdpbusd(sum_tile(half, i), code_tile(half), weight_tile(i));
      }
    });
    x_.add(codes_, kTiledRows * depth_);
    x_.add(weights_, step_bytes());
    if (widens_next) widen_weights(at(weights_));
    if (spec_.keeps_weights) prefetch_next_panel();
    epilogue_.take_rows(finished_rows);
  }

  /// An operand that is used once gets a hint, so that it does not push the other out of L1.
  void load(const x86::Tmm& tile, const x86::Mem& rows, bool is_used_once) {
    x_.assembler().emit(is_used_once ? x86::Inst::kIdTileloaddt1 : x86::Inst::kIdTileloadd, tile,
                        rows);
  }

  void prefetch_next_panel() {
    const std::size_t bytes = step_bytes() / kBlocksPerPanel;
    for (std::size_t i = 0; i < bytes; i += kCacheLine)
      x_.prefetch(at(next_panel_) + i, CacheLevel::l2);
    x_.add(next_panel_, bytes);
  }

  // Moves a step's 4-bit weights into the high halves of bytes. The steps take turns with two
  // buffers, so that this need not wait for the tile loads of the step before.
  void widen_weights(Mem packed) {
    const Emitter::Scope scope(x_);
    x86::Assembler& as = x_.assembler();
    as.xor_(X86Emitter::native(widened_), sizeof(AmxWorkspace::widened) / 2);
    const x86::Vec mask = x_.full(x_.vec());
    const x86::Vec high = x_.full(x_.vec());
    const x86::Vec low = x_.full(x_.vec());
    as.vmovaps(mask, x_.table(0xf0f0f0f0));
    for (std::size_t offset = 0; offset < step_bytes(); offset += kTileRowBytes) {
      const Mem even_run =
          at(widened_) + offset / run_bytes_ * 2 * run_bytes_ + offset % run_bytes_;
      as.vmovups(high, X86Emitter::native(packed + offset));
      as.vpslld(low, high, 4);
      as.vandps(low, low, mask);
      as.vandps(high, high, mask);
      as.vmovaps(X86Emitter::native(even_run), low);
      as.vmovaps(X86Emitter::native(even_run + run_bytes_), high);
    }
  }

  X86Emitter& x_;
  const AmxKernelSpec& spec_;
  const Int8Layout& layout_;
  std::size_t depth_;
  std::size_t vectors_;
  std::size_t run_bytes_;  ///< Four 8-bit weights of every column.
  AmxEpilogue epilogue_;
  Gp codes_;
  Gp weights_;
  Gp rows_;
  Gp next_panel_;
  Gp widened_;
  Mem segment_terms_;
  std::array<Mem, 4> block_;
};

}  // namespace

KernelPtr amx_kernel(const AmxKernelSpec& spec) {
  return get_kernel<AmxGenerator>(Isa::amx, "amx_block", spec);
}

}  // namespace quantjit::jit
