#include "gemm/float/tile_generator.h"

#include "base/checks.h"
#include "base/cpu_facts.h"
#include "gemm/float/step.h"
#include "jit/output_stage.h"

namespace quantjit::jit {
namespace {

class FloatTileGenerator {
 public:
  FloatTileGenerator(Emitter& e, const FloatKernelSpec& spec)
      : e_(e),
        spec_(spec),
        epilogue_(spec.epilogue),
        vectors_(ceil_div(spec.columns, e.lanes())),
        channel_bytes_(vectors_ * e.lanes() * size_of(spec.weight_type)),
        table_(e.gp(e.arg(offsetof(FloatTileArgs, tiles)))),
        weights_(e.gp()),
        offset_(e.gp()),
        ahead_(e.gp()),
        partial_sums_(e.local()),
        repeats_(e.local()),
        tile_in_(e.local()),
        tile_out_(e.local()),
        block_weights_(e.local()),
        block_offset_(e.local()) {}

  Code generate() {
    const Label top = e_.label();
    const Label next = e_.label();
    set_local(partial_sums_, e_.arg(offsetof(FloatTileArgs, partial_sums)));
    e_.mov(ahead_, e_.arg(offsetof(FloatTileArgs, whole_blocks)));
    e_.apply(IntOp::mul, ahead_, spec_.taps * ref::kChannelBlock * channel_bytes_);
    e_.add(ahead_, e_.arg(offsetof(FloatTileArgs, weights)));
    if (spec_.sweeps_panels()) start_streams();
    e_.bind(top);
    set_local(tile_in_, e_.arg(offsetof(FloatTileArgs, in_offset)));
    set_local(tile_out_, e_.arg(offsetof(FloatTileArgs, out_offset)));
    set_local(repeats_, at(table_) + offsetof(TileTable, repeats));
    for (std::size_t rows = kTileRows; rows >= 1; --rows) {
      const Label other = e_.label();
      jump_unless(at(table_) + offsetof(TileTable, rows), rows, other);
      repeat_tile(rows);
      e_.jump(next);
      e_.bind(other);
    }
    e_.bind(next);
    e_.add(table_, sizeof(TileTable));
    e_.jump_if(table_, Cond::below, e_.arg(offsetof(FloatTileArgs, tiles_end)), top);
    e_.ret(0);
    return e_.finish();
  }

 private:
  // Outside the loop over channels, `offset_` is free as a temporary.
  void set_local(Mem slot, Operand value) {
    e_.mov(offset_, value);
    e_.store(slot, offset_);
  }
  void advance_local(Mem slot, Operand amount) {
    e_.mov(offset_, slot);
    e_.add(offset_, amount);
    e_.store(slot, offset_);
  }
  void jump_unless(Mem word, std::size_t value, Label target) {
    e_.mov(offset_, word);
    e_.jump_if(offset_, Cond::not_equal, value, target);
  }

  bool has_blocks() const { return spec_.channels >= ref::kChannelBlock; }

  /// Branches on `is_first` or `is_last`. A layer without a whole block has a single pass, in which
  /// both are set, so it needs no branch.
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

  void repeat_tile(std::size_t rows) {
    const Emitter::Scope scope(e_);
    const Label top = e_.label();
    const Tile tile{e_.vecs(rows * vectors_), vectors_};
    std::vector<Gp> inputs;
    for (std::size_t row = 0; row < rows; ++row) {
      inputs.push_back(e_.gp(at(table_) + offsetof(TileTable, in) + 8 * row));
    }
    e_.bind(top);
    set_local(block_weights_, e_.arg(offsetof(FloatTileArgs, weights)));
    set_local(block_offset_, tile_in_);
    if (spec_.sweeps_panels()) {
      sweep_panels(tile, inputs);
    } else {
      multiply_tile(tile, inputs, {e_.arg(offsetof(FloatTileArgs, bias)), tile_out_});
    }
    if (has_blocks()) advance_local(partial_sums_, tile.sums.size() * e_.lanes() * sizeof(float));
    advance_local(tile_in_, at(table_) + offsetof(TileTable, in_step));
    advance_local(tile_out_, at(table_) + offsetof(TileTable, out_step));
    e_.add(repeats_, -1);
    jump_unless(repeats_, 0, top);
  }

  /// The words that say where a panel's biases are, and where it writes in each row of the output.
  struct PanelOutput {
    Mem bias;
    Mem offset;
  };

  struct Stream {
    Mem next;
    Mem bytes_per_step;
  };

  void start_streams() {
    for (std::size_t i = 0; i < FloatTileArgs().streams.size(); ++i) {
      const Mem given = e_.arg(offsetof(FloatTileArgs, streams) + i * sizeof(PrefetchStream));
      streams_.push_back({e_.local(), given + offsetof(PrefetchStream, bytes_per_step)});
      set_local(streams_.back().next, given + offsetof(PrefetchStream, start));
    }
  }

  void prefetch_stream(const Stream& stream) {
    const Emitter::Scope scope(e_);
    const Label top = e_.label();
    const Label done = e_.label();
    const Gp end = e_.gp(stream.bytes_per_step);
    e_.jump_if(end, Cond::equal, 0, done);
    const Gp line = ahead_;  // A depthwise filter has no passes to prefetch.
    e_.mov(line, stream.next);
    e_.add(end, line);
    e_.store(stream.next, end);
    e_.bind(top);
    e_.prefetch(at(line), CacheLevel::l2);
    e_.add(line, kCacheLine);
    e_.jump_if(line, Cond::below, end, top);
    e_.bind(done);
  }

  void sweep_panels(const Tile& tile, std::span<const Gp> inputs) {
    const Emitter::Scope scope(e_);
    const PanelOutput output{e_.local(), e_.local()};
    const Mem left = e_.local();
    const Label top = e_.label();
    set_local(output.bias, e_.arg(offsetof(FloatTileArgs, bias)));
    set_local(output.offset, tile_out_);
    set_local(left, e_.arg(offsetof(FloatTileArgs, panels)));
    e_.bind(top);
    multiply_tile(tile, inputs, output);
    advance_local(block_weights_, spec_.taps * channel_bytes_);
    advance_local(block_offset_, spec_.columns / spec_.multiplier * sizeof(float));
    advance_local(output.bias, spec_.columns * sizeof(float));
    advance_local(output.offset, spec_.columns * size_of(epilogue_.output.type));
    e_.add(left, -1);
    jump_unless(left, 0, top);
  }

  void multiply_tile(const Tile& tile, std::span<const Gp> inputs, const PanelOutput& output) {
    const auto clear = [&] {
      for (const Vec sum : tile.sums) e_.fill(sum, 0.0F);
    };
    branch_on(offsetof(FloatTileArgs, is_first), clear, [&] { move_partial_sums(tile, false); });
    if (has_blocks()) add_whole_blocks(tile, inputs);
    const auto complete = [&] {
      add_block(tile, inputs, spec_.channels % ref::kChannelBlock);
      finish(tile, output);
    };
    branch_on(offsetof(FloatTileArgs, is_last), complete, [&] { move_partial_sums(tile, true); });
  }

  void move_partial_sums(const Tile& tile, bool save) {
    e_.mov(offset_, partial_sums_);
    for (std::size_t i = 0; i < tile.sums.size(); ++i) {
      const Mem slot = at(offset_) + i * e_.lanes() * sizeof(float);
      if (save) {
        e_.store(slot, tile.sums[i], FloatType::float32, e_.lanes());
      } else {
        e_.load(tile.sums[i], slot, FloatType::float32, e_.lanes());
      }
    }
  }

  void add_whole_blocks(const Tile& tile, std::span<const Gp> inputs) {
    const Emitter::Scope scope(e_);
    const Mem left = e_.local();
    const Label top = e_.label();
    set_local(left, e_.arg(offsetof(FloatTileArgs, whole_blocks)));
    e_.bind(top);
    add_block(tile, inputs, ref::kChannelBlock);
    advance_local(block_weights_, spec_.taps * ref::kChannelBlock * channel_bytes_);
    advance_local(block_offset_, ref::kChannelBlock * sizeof(float));
    e_.add(left, -1);
    jump_unless(left, 0, top);
  }

  Mem window(std::size_t field) const { return at(table_) + offsetof(TileTable, window) + field; }

  void add_block(const Tile& tile, std::span<const Gp> inputs, std::size_t channels) {
    if (channels == 0) return;
    const Emitter::Scope scope(e_);
    const Gp count = e_.gp(window(offsetof(TapWindow, rows)));
    const Label done = e_.label();
    e_.jump_if(count, Cond::equal, 0, done);
    std::vector<Mem> rows;
    for (const Gp input : inputs) rows.push_back(at(input, offset_, 1));
    e_.mov(weights_, block_weights_);
    e_.mov(offset_, block_offset_);
    if (spec_.taps == 1) {
      add_tap(tile, rows, channels);
    } else {
      add_window(tile, rows, channels, count);
    }
    e_.bind(done);
  }

  /// `count` holds the window's number of rows.
  void add_window(const Tile& tile, std::span<const Mem> rows, std::size_t channels, Gp count) {
    const Mem rows_left = e_.local();
    const Label next_row = e_.label();
    const Label next_column = e_.label();
    const auto skip_taps = [&](std::size_t field) {
      const Emitter::Scope scope(e_);
      const Gp bytes = e_.gp(window(field));
      e_.apply(IntOp::mul, bytes, channels * channel_bytes_);
      e_.add(weights_, bytes);
    };
    skip_taps(offsetof(TapWindow, first));
    e_.bind(next_row);
    for (const Stream& stream : streams_) prefetch_stream(stream);
    e_.store(rows_left, count);
    e_.mov(count, window(offsetof(TapWindow, columns)));
    e_.bind(next_column);
    add_tap(tile, rows, channels);
    e_.add(offset_, window(offsetof(TapWindow, column_step)));
    e_.sub(count, 1);
    e_.jump_if(count, Cond::not_equal, 0, next_column);
    skip_taps(offsetof(TapWindow, taps_between_rows));
    e_.add(offset_, window(offsetof(TapWindow, row_skip)));
    e_.mov(count, rows_left);
    e_.sub(count, 1);
    e_.jump_if(count, Cond::not_equal, 0, next_row);
  }

  /// Moves `weights_` on to the next tap, and leaves `offset_` as it was.
  void add_tap(const Tile& tile, std::span<const Mem> rows, std::size_t channels) {
    const Emitter::Scope scope(e_);
    const auto add_products = [&] {
      const Emitter::Scope inner(e_);
      if (spec_.multiplier != 0) return add_depthwise_products(tile, rows);
      add_channels(tile, rows, channels);
    };
    if (!spec_.sums_per_tap) return add_products();
    const auto total = [&](std::size_t i) {
      return e_.spill_area() + i * e_.lanes() * sizeof(float);
    };
    for (std::size_t i = 0; i < tile.sums.size(); ++i) {
      e_.store(total(i), tile.sums[i], FloatType::float32, e_.lanes());
      e_.fill(tile.sums[i], 0.0F);
    }
    add_products();
    const Vec before = e_.vec();
    for (std::size_t i = 0; i < tile.sums.size(); ++i) {
      e_.load(before, total(i), FloatType::float32, e_.lanes());
      e_.add(tile.sums[i], before, tile.sums[i]);
    }
  }

  void add_channels(const Tile& tile, std::span<const Mem> rows, std::size_t channels) {
    const auto add_step = [&](std::size_t depth) {
      add_outer_products(e_, tile, rows, at(weights_), spec_.weight_type, depth);
      prefetch(tile.rows(), depth);
      e_.add(weights_, depth * channel_bytes_);
    };
    if (const std::size_t steps = channels / kFloatStep; steps != 0) {
      const Gp end = e_.gp();
      e_.address(end, at(offset_) + steps * kFloatStep * sizeof(float));
      e_.hot_loop([&](Label top) {
        add_step(kFloatStep);
        e_.add(offset_, kFloatStep * sizeof(float));
        e_.jump_if(offset_, Cond::not_equal, end, top);
      });
    }
    if (channels % kFloatStep != 0) add_step(channels % kFloatStep);
    if (channels >= kFloatStep) e_.sub(offset_, channels / kFloatStep * kFloatStep * sizeof(float));
  }

  void add_depthwise_products(const Tile& tile, std::span<const Mem> rows) {
    const std::vector<Vec> weights = e_.vecs(vectors_);
    const Vec inputs = e_.vec();
    for (std::size_t i = 0; i < vectors_; ++i) {
      e_.load(weights[i], at(weights_) + i * e_.lanes() * sizeof(float), FloatType::float32,
              e_.lanes());
    }
    for (std::size_t row = 0; row < tile.rows(); ++row) {
      for (std::size_t i = 0; i < vectors_; ++i) {
        load_depthwise_inputs(inputs, rows[row], i * e_.lanes());
        e_.fma(tile.row(row)[i], inputs, weights[i], tile.row(row)[i]);
      }
    }
    e_.add(weights_, channel_bytes_);
  }

  /// Loads the inputs for one vector of columns. Each lane gets the input that its column reads.
  void load_depthwise_inputs(Vec dst, Mem pixel, std::size_t first_column) {
    const auto input_of = [&](std::size_t column) {
      return (std::min(column, spec_.columns - 1) + spec_.multiplier - spec_.first_input_columns) /
             spec_.multiplier;
    };
    const std::size_t first = input_of(first_column);
    std::vector<std::uint32_t> order(e_.lanes());
    for (std::size_t i = 0; i < order.size(); ++i)
      order[i] = static_cast<std::uint32_t>(input_of(first_column + i) - first);
    e_.load(dst, pixel + first * sizeof(float), FloatType::float32, order.back() + 1);
    if (spec_.multiplier > 1) e_.permute(dst, dst, order);
  }

  // The weights are the library's own memory, so prefetching past their end is harmless.
  void prefetch(std::size_t rows, std::size_t depth) {
    if (!spec_.exceeds_l2) return;
    if (spec_.sums_per_tap) return prefetch_local_filters(rows, depth);
    if (rows < 4 || !has_blocks()) return;
    // Each tile fetches an eighth of the next pass's weights, so eight tiles fetch them all.
    const std::size_t lines = ceil_div(depth * channel_bytes_, 8 * kCacheLine);
    for (std::size_t i = 0; i < lines; ++i)
      e_.prefetch(at(ahead_) + i * kCacheLine, CacheLevel::l2);
    e_.add(ahead_, lines * kCacheLine);
  }

  // Local filters are read once, as one stream. With a single row the loop is short enough for the
  // processor to run ahead by itself.
  void prefetch_local_filters(std::size_t rows, std::size_t depth) {
    if (rows == 1) return;
    for (std::size_t offset = 0; offset < depth * channel_bytes_; offset += kCacheLine)
      e_.prefetch(at(weights_) + kWeightPrefetchDistance + offset);
  }

  void finish(const Tile& tile, const PanelOutput& output) {
    e_.mov(offset_, output.bias);
    for (std::size_t i = 0; i < vectors_; ++i) add_bias(tile, i);
    activate(e_, tile.sums, epilogue_.activation);
    for (std::size_t row = 0; row < tile.rows(); ++row) {
      e_.mov(offset_, at(table_) + offsetof(TileTable, out) + 8 * row);
      e_.add(offset_, output.offset);
      store_output(e_, at(offset_), tile.row(row), epilogue_.output, spec_.columns);
    }
  }

  void add_bias(const Tile& tile, std::size_t vector) {
    const Emitter::Scope scope(e_);
    const bool scales = epilogue_.input_factor != 1;
    const Vec factor = scales ? e_.constant(epilogue_.input_factor) : Vec{};
    const Vec bias = e_.vec();
    const std::size_t first = vector * e_.lanes();
    e_.load(bias, at(offset_) + first * sizeof(float), FloatType::float32,
            std::min(e_.lanes(), spec_.columns - first));
    for (std::size_t row = 0; row < tile.rows(); ++row) {
      const Vec sum = tile.row(row)[vector];
      if (scales) {
        e_.fma(sum, sum, factor, bias);
      } else {
        e_.add(sum, sum, bias);
      }
    }
  }

  Emitter& e_;
  const FloatKernelSpec& spec_;
  const ref::Epilogue& epilogue_;
  std::size_t vectors_;
  std::size_t channel_bytes_;  ///< Of one channel's weights for one tap.
  Gp table_;
  Gp weights_;
  Gp offset_;  ///< From each row's address to the current channel.
  Gp ahead_;   ///< How far the next pass's weights have been prefetched.
  Mem partial_sums_;
  Mem repeats_;
  Mem tile_in_;
  Mem tile_out_;
  Mem block_weights_;
  Mem block_offset_;
  std::vector<Stream> streams_;
};

}  // namespace

KernelPtr float_tile_kernel(Isa isa, const FloatKernelSpec& spec) {
  return get_kernel<FloatTileGenerator>(facts_of(isa).base, "float_tile", spec);
}

}  // namespace quantjit::jit
