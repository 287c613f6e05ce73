#include "jit/float_tile_generator.h"

#include <bit>

#include "checks.h"
#include "isa_choice.h"
#include "jit/output_stage.h"

namespace quantjit::jit {
namespace {

using Args = FloatTileArgs;

class FloatTileGenerator {
 public:
  FloatTileGenerator(Emitter& e, const FloatPanelShape& shape, const ref::Epilogue& epilogue)
      : e_(e),
        shape_(shape),
        epilogue_(epilogue),
        vectors_(ceil_div(shape.columns, e.lanes())),
        channel_bytes_(vectors_ * e.lanes() * size_of(shape.weight_type)),
        table_(e.gp(e.arg(offsetof(Args, tiles)))),
        weights_(e.gp()),
        offset_(e.gp()),
        ahead_(e.gp()),
        partial_sums_(e.local()),
        block_weights_(e.local()),
        block_offset_(e.local()) {}

  Code generate() {
    const Label top = e_.label();
    const Label next = e_.label();
    set_local(partial_sums_, e_.arg(offsetof(Args, partial_sums)));
    e_.mov(ahead_, e_.arg(offsetof(Args, whole_blocks)));
    e_.apply(IntOp::mul, ahead_, shape_.taps * ref::kChannelBlock * channel_bytes_);
    e_.add(ahead_, e_.arg(offsetof(Args, weights)));
    e_.bind(top);
    for (std::size_t rows = kTileRows; rows >= 1; --rows) {
      const Label other = e_.label();
      jump_unless(at(table_) + offsetof(TileTable, rows), rows, other);
      multiply_tile(rows);
      e_.jump(next);
      e_.bind(other);
    }
    e_.bind(next);
    advance_local(partial_sums_, kTileRows * vectors_ * e_.lanes() * sizeof(float));
    e_.add(table_, sizeof(TileTable));
    e_.jump_if(table_, Cond::below, e_.arg(offsetof(Args, tiles_end)), top);
    e_.ret(0);
    return e_.finish();
  }

 private:
  // Outside the loop over channels, `offset_` is free as a temporary.
  void set_local(Mem slot, Operand value) {
    e_.mov(offset_, value);
    e_.store(slot, offset_);
  }
  void advance_local(Mem slot, std::size_t amount) {
    e_.mov(offset_, slot);
    e_.add(offset_, amount);
    e_.store(slot, offset_);
  }
  void jump_unless(Mem word, std::size_t value, Label target) {
    e_.mov(offset_, word);
    e_.jump_if(offset_, Cond::not_equal, value, target);
  }

  bool has_blocks() const { return shape_.channels >= ref::kChannelBlock; }

  /// Emits both branches of an argument's flag, which is always set if there is only one pass.
  void branch_on(std::size_t flag, const std::function<void()>& if_set,
                 const std::function<void()>& otherwise) {
    if (!has_blocks()) return if_set();
    const Label unset = e_.label();
    const Label done = e_.label();
    jump_unless(e_.arg(flag), 1, unset);
    if_set();
    e_.jump(done);
    e_.bind(unset);
    otherwise();
    e_.bind(done);
  }

  void multiply_tile(std::size_t rows) {
    const Emitter::Scope scope(e_);
    const Tile tile{e_.vecs(rows * vectors_), vectors_};
    std::vector<Gp> inputs;
    for (std::size_t row = 0; row < rows; ++row) {
      inputs.push_back(e_.gp(at(table_) + offsetof(TileTable, in) + 8 * row));
    }
    set_local(block_weights_, e_.arg(offsetof(Args, weights)));
    set_local(block_offset_, e_.arg(offsetof(Args, in_offset)));
    const auto clear = [&] {
      for (const Vec sum : tile.sums) e_.fill(sum, 0.0F);
    };
    branch_on(offsetof(Args, is_first), clear, [&] { move_partial_sums(tile, false); });
    if (has_blocks()) add_whole_blocks(tile, inputs);
    const auto complete = [&] {
      add_block(tile, inputs, shape_.channels % ref::kChannelBlock);
      finish(tile);
    };
    branch_on(offsetof(Args, is_last), complete, [&] { move_partial_sums(tile, true); });
  }

  void move_partial_sums(const Tile& tile, bool save) {
    e_.mov(offset_, partial_sums_);
    for (std::size_t i = 0; i < tile.sums.size(); ++i) {
      const Mem slot = at(offset_) + i * e_.lanes() * sizeof(float);
      save ? e_.store(slot, tile.sums[i], FloatType::float32, e_.lanes())
           : e_.load(tile.sums[i], slot, FloatType::float32, e_.lanes());
    }
  }

  void add_whole_blocks(const Tile& tile, std::span<const Gp> inputs) {
    const Emitter::Scope scope(e_);
    const Mem left = e_.local();
    const Label top = e_.label();
    set_local(left, e_.arg(offsetof(Args, whole_blocks)));
    e_.bind(top);
    add_block(tile, inputs, ref::kChannelBlock);
    advance_local(block_weights_, shape_.taps * ref::kChannelBlock * channel_bytes_);
    advance_local(block_offset_, ref::kChannelBlock * sizeof(float));
    e_.add(left, -1);
    jump_unless(left, 0, top);
  }

  void add_block(const Tile& tile, std::span<const Gp> inputs, std::size_t channels) {
    if (channels == 0) return;
    const Emitter::Scope scope(e_);
    const Gp tap = e_.gp(at(table_) + offsetof(TileTable, taps));
    const Mem taps_end = at(table_) + offsetof(TileTable, taps_end);
    const Label top = e_.label();
    const Label done = e_.label();
    e_.jump_if(tap, Cond::equal, taps_end, done);
    e_.bind(top);
    e_.mov(weights_, at(tap) + offsetof(Tap, index));
    e_.apply(IntOp::mul, weights_, channels * channel_bytes_);
    e_.add(weights_, block_weights_);
    e_.mov(offset_, at(tap) + offsetof(Tap, input_offset));
    e_.add(offset_, block_offset_);
    add_channels(tile, inputs, channels);
    e_.add(tap, sizeof(Tap));
    e_.jump_if(tap, Cond::below, taps_end, top);
    e_.bind(done);
  }

  void add_channels(const Tile& tile, std::span<const Gp> inputs, std::size_t channels) {
    std::vector<Mem> rows;
    for (const Gp input : inputs) rows.push_back(at(input, offset_, 1));
    if (const std::size_t steps = channels / kFloatStep; steps != 0) {
      const Gp end = e_.gp();
      e_.address(end, at(weights_) + steps * kFloatStep * channel_bytes_);
      e_.hot_loop([&](Label top) {
        e_.add_outer_products(tile, rows, at(weights_), shape_.weight_type, kFloatStep);
        prefetch(tile.rows());
        e_.add(offset_, kFloatStep * sizeof(float));
        e_.add(weights_, kFloatStep * channel_bytes_);
        e_.jump_if(weights_, Cond::below, end, top);
      });
    }
    if (channels % kFloatStep != 0) {
      e_.add_outer_products(tile, rows, at(weights_), shape_.weight_type, channels % kFloatStep);
    }
  }

  void prefetch(std::size_t rows) {
    const std::size_t step = kFloatStep * channel_bytes_;
    if (knob("D", 0) && (rows < kTileRows || knob("F", 0)))
      for (std::size_t o = 0; o < step; o += 64 * knob("S", 1))
        e_.prefetch(at(weights_) + o + knob("D", 0), (CacheLevel)knob("L", 0));
    if (rows >= 4 && knob("N", 0) && has_blocks()) {
      for (int i = 0; i < knob("N", 0); ++i) e_.prefetch(at(ahead_) + 64 * i, CacheLevel::l2);
      e_.add(ahead_, 64 * knob("N", 0));
    }
  }

  void finish(const Tile& tile) {
    e_.mov(offset_, e_.arg(offsetof(Args, bias)));
    for (std::size_t i = 0; i < vectors_; ++i) add_bias(tile, i);
    activate(e_, tile.sums, epilogue_.activation);
    for (std::size_t row = 0; row < tile.rows(); ++row) {
      e_.mov(offset_, at(table_) + offsetof(TileTable, out) + 8 * row);
      e_.add(offset_, e_.arg(offsetof(Args, out_offset)));
      store_output(e_, at(offset_), tile.row(row), epilogue_.output, shape_.columns);
    }
  }

  void add_bias(const Tile& tile, std::size_t vector) {
    const Emitter::Scope scope(e_);
    const bool scales = epilogue_.input_factor != 1;
    const Vec factor = scales ? e_.constant(epilogue_.input_factor) : Vec{};
    const Vec bias = e_.vec();
    const std::size_t first = vector * e_.lanes();
    e_.load(bias, at(offset_) + first * sizeof(float), FloatType::float32,
            std::min(e_.lanes(), shape_.columns - first));
    for (std::size_t row = 0; row < tile.rows(); ++row) {
      const Vec sum = tile.row(row)[vector];
      scales ? e_.fma(sum, sum, factor, bias) : e_.add(sum, sum, bias);
    }
  }

  Emitter& e_;
  const FloatPanelShape& shape_;
  const ref::Epilogue& epilogue_;
  std::size_t vectors_;
  std::size_t channel_bytes_;  ///< Of one channel's weights for one tap.
  Gp table_;
  Gp weights_;
  Gp offset_;  ///< From each row's address to the channel at hand.
  Gp ahead_;
  Mem partial_sums_;
  Mem block_weights_;
  Mem block_offset_;
};

}  // namespace

KernelPtr float_tile_kernel(Isa isa, const FloatPanelShape& shape, const ref::Epilogue& epilogue) {
  const std::string name =
      concat("tile-", type_name(shape.weight_type), "-k", shape.channels, "x", shape.taps, "-n",
             shape.columns,
             epilogue.input_factor != 1 ? concat("-exp", std::ilogb(epilogue.input_factor)) : "",
             activation_name(epilogue.activation), "-to-", output_name(epilogue.output));
  return get_kernel(base_isa(isa), name,
                    [&](Emitter& e) { return FloatTileGenerator(e, shape, epilogue).generate(); });
}

}  // namespace quantjit::jit
