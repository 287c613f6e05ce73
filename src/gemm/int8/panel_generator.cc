// The quantized matrix product. A tile's integer sums stay in registers for a whole segment of K.
// Where K has several segments, the float totals wait in memory, so they take no registers from it.
#include "gemm/int8/panel_generator.h"

#include "jit/output_stage.h"

namespace quantjit::jit {
namespace {

class Int8Generator {
 public:
  Int8Generator(Emitter& e, const Int8KernelSpec& spec)
      : e_(e),
        spec_(spec),
        layout_(spec.layout),
        tile_rows_(layout_.format().tile_rows),
        width_(round_up(spec.columns, e.lanes())),
        tile_codes_(e.gp(e.arg(offsetof(Int8Args, codes)))),
        terms_(e.gp(e.arg(offsetof(Int8Args, terms)))),
        out_(e.gp(e.arg(offsetof(Int8Args, out)))),
        partial_sums_(e.gp(e.arg(offsetof(Int8Args, partial_sums)))),
        codes_(e.gp()),
        weights_(e.gp()) {}

  Code generate() {
    const Gp rows = e_.gp(e_.arg(offsetof(Int8Args, rows)));
    const Label top = e_.label();
    const Label last = e_.label();
    e_.jump_if(rows, Cond::below, tile_rows_, last);
    if (spec_.exceeds_l2) aim_at_next_panel(rows);
    e_.bind(top);
    multiply_tile(tile_rows_);
    e_.add(tile_codes_, tile_rows_ * layout_.code_row_bytes());
    e_.add(terms_, tile_rows_ * layout_.term_row_bytes() -
                       layout_.grouping.segments() * sizeof(SegmentTerms));
    if (next_panel_) e_.add(*next_panel_, kCacheLine);
    e_.sub(rows, tile_rows_);
    e_.jump_if(rows, Cond::above_equal, tile_rows_, top);
    e_.bind(last);
    for (std::size_t count = 1; count < tile_rows_; ++count) {
      const Label next = e_.label();
      e_.jump_if(rows, Cond::not_equal, count, next);
      multiply_tile(count);
      e_.bind(next);
    }
    e_.ret(0);
    return e_.finish();
  }

 private:
  bool has_segments() const { return layout_.grouping.segments() > 1; }
  Mem term(std::size_t row, std::size_t field) const {
    return at(terms_) + row * layout_.term_row_bytes() + field;
  }
  Mem partial_sum(const Tile& tile, std::size_t row, std::size_t vector) const {
    return at(partial_sums_) + (row * tile.vectors + vector) * e_.lanes() * sizeof(float);
  }

  // Only a panel's first tile would wait for its weights. So the tiles share the work of fetching
  // the next panel, each taking another line of every step. A single tile would only be slowed.
  void aim_at_next_panel(Gp rows) {
    const Label done = e_.label();
    next_panel_ = e_.gp(0);
    e_.jump_if(rows, Cond::below, 2 * tile_rows_, done);
    e_.mov(*next_panel_, layout_.panel_bytes(width_));
    e_.bind(done);
  }

  // A store that misses the cache holds up all later ones, those to the stack included.
  void prefetch_output(std::size_t rows) {
    const Emitter::Scope scope(e_);
    const std::size_t bytes = spec_.columns * size_of(spec_.output.type);
    const Gp row = e_.gp(out_);
    for (std::size_t i = 0; i < rows; ++i) {
      for (std::size_t offset = 0; offset < bytes; offset += kCacheLine)
        e_.prefetch(at(row) + offset);
      e_.prefetch(at(row) + (bytes - 1));
      e_.add(row, e_.arg(offsetof(Int8Args, out_stride_bytes)));
    }
  }

  void multiply_tile(std::size_t rows) {
    const Emitter::Scope scope(e_);
    const std::size_t vectors = width_ / e_.lanes();
    const Tile padded{e_.vecs(round_up(rows, layout_.format().row_group) * vectors), vectors};
    Tile tile = padded;
    tile.sums.resize(rows * vectors);
    e_.mov(codes_, tile_codes_);
    e_.mov(weights_, e_.arg(offsetof(Int8Args, panel)));
    if (spec_.exceeds_l2 && rows == tile_rows_) prefetch_output(rows);
    if (has_segments()) clear_partial_sums(tile);
    e_.for_pieces(layout_.grouping.inputs, layout_.grouping.segment(), [&](std::size_t count) {
      start_from_zero_points(tile);
      add_products(padded, count);
      scale_segment(tile, count);
      e_.add(terms_, sizeof(SegmentTerms));
    });
    finish(tile);
  }

  void clear_partial_sums(const Tile& tile) {
    e_.fill(tile.sums[0], -0.0F);
    for (std::size_t i = 0; i < tile.sums.size(); ++i) {
      e_.store(partial_sum(tile, 0, i), tile.sums[0], FloatType::float32, e_.lanes());
    }
  }

  /// Calls `use(row, vector, the columns' values, the row's value)` for each vector of the tile.
  /// The row's value is the member of its SegmentTerms at offset `row_field`.
  template <class LoadColumn, class Use>
  void for_each_sum(const Tile& tile, LoadColumn load_column, std::size_t row_field, Use use) {
    const Emitter::Scope scope(e_);
    const Vec row_value = e_.vec();
    const std::vector<Vec> columns = e_.vecs(std::min(tile.vectors, e_.free_vecs()));
    for (std::size_t first = 0; first < tile.vectors; first += columns.size()) {
      const std::size_t end = std::min(first + columns.size(), tile.vectors);
      for (std::size_t i = first; i < end; ++i) load_column(columns[i - first], i * e_.lanes());
      for (std::size_t row = 0; row < tile.rows(); ++row) {
        e_.broadcast(row_value, term(row, row_field), FloatType::float32);
        for (std::size_t i = first; i < end; ++i) use(row, i, columns[i - first], row_value);
      }
    }
  }

  auto ints_at(Mem mem, std::size_t size) {
    return [this, mem, size](Vec dst, std::size_t column) {
      e_.load_ints(dst, mem + column * size, size);
    };
  }

  auto floats_at(Mem mem) {
    return [this, mem](Vec dst, std::size_t column) {
      e_.load(dst, mem + column * sizeof(float), FloatType::float32, e_.lanes());
    };
  }

  // See SegmentTerms. The sums may wrap around on the way, but their final values fit in int32.
  void start_from_zero_points(const Tile& tile) {
    for_each_sum(tile, ints_at(at(weights_), layout_.column_sum_bytes()),
                 offsetof(SegmentTerms, zero_point),
                 [&](std::size_t row, std::size_t i, Vec column_sum, Vec zero_point) {
                   e_.apply(VecOp::mul_ints, tile.row(row)[i], column_sum, zero_point);
                 });
    if (!layout_.has_zero_points) return;
    const Emitter::Scope scope(e_);
    const Vec product = e_.vec();
    for_each_sum(tile, ints_at(at(weights_) + layout_.zero_points_offset(width_), 1),
                 offsetof(SegmentTerms, code_sum),
                 [&](std::size_t row, std::size_t i, Vec zero_point, Vec code_sum) {
                   e_.apply(VecOp::mul_ints, product, zero_point, code_sum);
                   e_.apply(VecOp::add_ints, tile.row(row)[i], tile.row(row)[i], product);
                 });
  }

  // A whole tile takes long enough over its weights for the hardware prefetcher to keep up.
  void add_products(const Tile& tile, std::size_t count) {
    e_.add(weights_, layout_.block_offset(width_));
    const SegmentOperands operands{
        .block = {count, width_, layout_.bits},
        .weights = weights_,
        .codes = codes_,
        .code_row_bytes = layout_.code_row_bytes(),
        .product_term = term(0, offsetof(SegmentTerms, product_term)),
        .term_row_bytes = layout_.term_row_bytes(),
        .prefetches_weights = spec_.exceeds_l2 && tile.rows() < tile_rows_,
        .far_prefetch = tile.rows() < tile_rows_ ? std::nullopt : next_panel_};
    layout_.product->add_segment(e_, operands, tile);
  }

  void scale_segment(const Tile& tile, std::size_t count) {
    const bool grouped = layout_.has_group_scales();
    const std::size_t behind = layout_.segment_bytes(count, width_) - layout_.scales_offset(width_);
    const Emitter::Scope scope(e_);
    const Vec before = e_.vec();
    const auto load_scale = [&](Vec dst, std::size_t column) {
      if (grouped) floats_at(at(weights_) + (0 - behind))(dst, column);
    };
    for_each_sum(tile, load_scale, offsetof(SegmentTerms, scale),
                 [&](std::size_t row, std::size_t i, Vec weight_scale, Vec row_scale) {
                   const Vec sum = tile.row(row)[i];
                   const Vec last_factor = grouped ? weight_scale : row_scale;
                   e_.ints_to_floats(sum, sum);
                   if (grouped) e_.mul(sum, sum, row_scale);
                   if (!has_segments()) return e_.mul(sum, sum, last_factor);
                   e_.load(before, partial_sum(tile, row, i), FloatType::float32, e_.lanes());
                   e_.fma(before, sum, last_factor, before);
                   e_.copy(sum, before);
                   e_.store(partial_sum(tile, row, i), sum, FloatType::float32, e_.lanes());
                 });
  }

  void finish(const Tile& tile) {
    for (std::size_t i = 0; i < tile.vectors && !layout_.has_group_scales(); ++i) {
      const Emitter::Scope scope(e_);
      const Vec scale = e_.vec();
      floats_at(at(weights_))(scale, i * e_.lanes());
      for (std::size_t row = 0; row < tile.rows(); ++row)
        e_.mul(tile.row(row)[i], tile.row(row)[i], scale);
    }
    // The row's factor follows its last segment's terms.
    for_each_sum(tile, floats_at(at(weights_) + layout_.bias_offset(width_)), 0,
                 [&](std::size_t row, std::size_t i, Vec bias, Vec factor) {
                   e_.fma(tile.row(row)[i], tile.row(row)[i], factor, bias);
                 });
    activate(e_, tile.sums, spec_.activation);
    for (std::size_t row = 0; row < tile.rows(); ++row) {
      store_output(e_, at(out_), tile.row(row), spec_.output, spec_.columns);
      e_.add(out_, e_.arg(offsetof(Int8Args, out_stride_bytes)));
    }
  }

  Emitter& e_;
  const Int8KernelSpec& spec_;
  const Int8Layout& layout_;
  std::size_t tile_rows_;
  std::size_t width_;  ///< The columns, padded to whole vectors.
  Gp tile_codes_;
  Gp terms_;
  Gp out_;
  Gp partial_sums_;
  Gp codes_;
  Gp weights_;
  std::optional<Gp> next_panel_;  ///< From `weights_` to the line of it that this tile fetches.
};

}  // namespace

KernelPtr int8_kernel(Isa isa, const Int8KernelSpec& spec) {
  return get_kernel<Int8Generator>(isa, "int8_tile", spec);
}

}  // namespace quantjit::jit
