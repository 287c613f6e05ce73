#include "gemm/int8/activation_generator.h"

#include <bit>

#include "jit/output_stage.h"
#include "jit/row_loops.h"

namespace quantjit::jit {
namespace {

class ActivationQuantizer {
 public:
  ActivationQuantizer(Emitter& e, const ActivationSpec& spec)
      : e_(e),
        spec_(spec),
        layout_(spec.layout),
        type_(spec.type),
        in_(e.gp()),
        codes_(e.gp()),
        terms_(e.gp()),
        rescale_(e.constant(1.0F)),
        widest_(e.vec()),
        nan_flag_(e.vec()) {}

  // Very few rows need rescaling (see ref::kOrdinaryRange). So a row is quantized without it, and
  // quantized a second time only if its range turns out to be extreme.
  Code generate() {
    const Label start = e_.label();
    const Label done = e_.label();
    const Gp attempts = e_.gp(0);
    e_.bind(start);
    quantize_row();
    e_.add(attempts, 1);
    e_.jump_if(attempts, Cond::not_equal, 1, done);
    choose_rescale(start, done);

    e_.bind(done);
    const Vec factor = widest_;
    e_.broadcast(factor, e_.arg(offsetof(ActivationArgs, input_factor)), FloatType::float32);
    e_.div(factor, factor, rescale_);
    e_.add(factor, factor, nan_flag_);
    e_.store(at(terms_), factor, FloatType::float32, 1);
    e_.ret(0);
    return e_.finish();
  }

 private:
  struct Grid {
    Vec scale;
    Vec inverse;
    Vec zero_point;
    Vec minus_zero_point;  ///< As an integer.
  };

  float top_code() const { return static_cast<float>(layout_.top_activation); }

  void choose_rescale(Label again, Label done) {
    const Gp bits = e_.gp();
    e_.first_lane(bits, widest_);
    e_.apply(IntOp::bit_and, bits, 0x7fffffff);
    const auto retry_with = [&](float factor) {
      return e_.out_of_line([this, factor, again] {
        e_.fill(rescale_, factor);
        e_.jump(again);
      });
    };
    e_.jump_if(bits, Cond::equal, 0, done);
    e_.jump_if(bits, Cond::above_equal, std::bit_cast<std::uint32_t>(ref::kOrdinaryRange),
               retry_with(1 / ref::kRescale));
    e_.jump_if(bits, Cond::below, std::bit_cast<std::uint32_t>(1 / ref::kOrdinaryRange),
               retry_with(ref::kRescale));
  }

  void quantize_row() {
    e_.mov(in_, e_.arg(offsetof(ActivationArgs, in)));
    e_.mov(codes_, e_.arg(offsetof(ActivationArgs, codes)));
    e_.mov(terms_, e_.arg(offsetof(ActivationArgs, terms)));
    e_.fill(widest_, 0.0F);
    e_.fill(nan_flag_, 0.0F);
    const ref::Grouping& grouping = layout_.grouping;
    e_.for_pieces(grouping.inputs, grouping.activation_span(), [&](std::size_t group) {
      const Grid grid = make_grid(find_range(e_, {in_, type_, group}));
      e_.for_pieces(group, grouping.segment(), [&](std::size_t count) { encode(grid, count); });
    });
  }

  Grid make_grid(const RowRange& range) {
    const Grid grid{range.max, range.probe, e_.vec(), range.min};
    const Emitter::Scope scope(e_);
    const Vec zero = e_.constant(0.0F);
    const Vec levels = e_.constant(top_code());
    e_.add(nan_flag_, nan_flag_, range.probe);
    for (const auto& [op, end] : {std::pair{VecOp::min, range.min}, {VecOp::max, range.max}}) {
      e_.apply(op, end, end, zero);
      e_.mul(end, end, rescale_);
    }
    const Vec width = range.max;
    e_.sub(width, range.max, range.min);
    e_.apply(VecOp::max, widest_, widest_, width);
    e_.apply(VecOp::max, width, width, e_.constant(ref::kLeastRange));
    e_.div(grid.inverse, levels, width);
    e_.div(grid.scale, width, levels);
    // This undoes the factor exactly, since ref::kLeastRange keeps the scale far from subnormals.
    if (const auto factor = static_cast<float>(layout_.weight_factor()); factor != 1)
      e_.mul(grid.scale, grid.scale, e_.constant(1 / factor));
    e_.mul(grid.minus_zero_point, range.min, grid.inverse);
    e_.floats_to_ints(grid.minus_zero_point, grid.minus_zero_point);
    e_.ints_to_floats(grid.zero_point, grid.minus_zero_point);
    e_.sub(grid.zero_point, zero, grid.zero_point);
    return grid;
  }

  void encode(const Grid& grid, std::size_t count) {
    const Vec code_sum = e_.constant(0.0F);
    // Storing the codes limits them to a byte. A lower top code takes a step of its own.
    const bool limits_codes = top_code() < 255;
    const Vec top = limits_codes ? e_.constant(top_code()) : Vec{};
    const std::size_t bytes_per_code = layout_.format().code_bytes * spec_.row_group();
    for_blocks(e_, {in_, type_, count}, at(codes_), 8 * bytes_per_code,
               [&](std::span<const Vec> values, std::size_t /*count*/, Mem out) {
                 for (const Vec value : values) {
                   e_.mul(value, value, rescale_);
                   e_.fma(value, value, grid.inverse, grid.zero_point);
                   if (limits_codes) e_.apply(VecOp::min, value, value, top);
                 }
                 if (layout_.has_zero_points) subtract_codes(code_sum, values, grid);
                 layout_.product->store_activations(e_, out, values);
                 pad_tile(out, values.size() * e_.lanes());
               });
    layout_.product->store_product_term(e_, codes_, count,
                                        at(terms_) + offsetof(SegmentTerms, product_term));
    store_terms(grid, code_sum);
    e_.add(in_, count * size_of(type_));
    e_.add(codes_, count * bytes_per_code);
  }

  void pad_tile(Mem codes, std::size_t stored) {
    if (stored >= spec_.tile_depth) return;
    e_.store(codes + stored, e_.constant(0.0F), FloatType::float32,
             (spec_.tile_depth - stored) / sizeof(float));
  }

  // Lanes past the row's end hold a zero, whose code is the zero point, so they add nothing.
  void subtract_codes(Vec sum, std::span<const Vec> values, const Grid& grid) {
    activate(e_, values, {0, top_code()});
    const Emitter::Scope scope(e_);
    const Vec code = e_.vec();
    for (const Vec value : values) {
      e_.floats_to_ints(code, value);
      e_.apply(VecOp::add_ints, code, code, grid.minus_zero_point);
      e_.apply(VecOp::sub_ints, sum, sum, code);
    }
  }

  void store_terms(const Grid& grid, Vec code_sum) {
    const Vec value = e_.vec();
    const auto store = [&](std::size_t field, Vec from) {
      e_.store(at(terms_) + field, from, FloatType::float32, 1);
    };
    e_.copy(value, grid.scale);
    store(offsetof(SegmentTerms, scale), value);
    e_.fill(value, std::array{static_cast<std::uint32_t>(layout_.format().code_offset)});
    e_.apply(VecOp::add_ints, value, value, grid.minus_zero_point);
    store(offsetof(SegmentTerms, zero_point), value);
    if (layout_.has_zero_points) {
      e_.reduce(VecOp::add_ints, code_sum);
      store(offsetof(SegmentTerms, code_sum), code_sum);
    }
    e_.add(terms_, sizeof(SegmentTerms));
  }

  Emitter& e_;
  const ActivationSpec& spec_;
  const Int8Layout& layout_;
  FloatType type_;
  Gp in_;
  Gp codes_;
  Gp terms_;
  Vec rescale_;
  Vec widest_;
  Vec nan_flag_;  ///< NaN once the row has shown a value that is not finite, and zero until then.
};

}  // namespace

KernelPtr activation_quantizer(Isa isa, const ActivationSpec& spec) {
  return get_kernel<ActivationQuantizer>(isa, "activations", spec);
}

}  // namespace quantjit::jit
