#include "fuzz/harness.h"

namespace quantjit::test {
namespace {

std::size_t draw_group(Play& play) {
  return play.or_hostile(play.flip() ? std::size_t{32} << play.between(0, 3) : 0);
}

qj_linear_options draw_options(Play& play) {
  qj_linear_options options{};
  options.struct_size = sizeof(options);
  const bool is_large = play.between(0, 15) == 15;  // Enough to be shared among threads.
  options.inputs = is_large ? play.size(500, 550) : play.size(1, 300);
  options.outputs = play.size(1, 70);
  options.weight_type = play.choice<WeightType>();
  options.weight_group = draw_group(play);
  options.activation_group = draw_group(play);
  options.weight_scales = play.choice<WeightScales>();
  options.weight_range = play.choice<WeightRange>();
  options.input_scale_log2 = play.up_to(8);
  options.activation = play.activation();
  options.output = play.output_format();
  options.isa = play.isa();
  options.int8_mode = play.choice<Int8Mode>();
  return options;
}

template <class Integer>
std::vector<Integer> draw_codes(Play& play, std::size_t count, bool is_int4) {
  std::vector<Integer> codes(std::min<std::size_t>(play.or_hostile(count), 1 << 16));
  const std::size_t start = play.between(0, 255);
  const std::size_t step = play.between(0, 255);
  const std::size_t shift = is_int4 ? 4 : play.between(0, 3);  // Smaller codes get longer chains.
  for (std::size_t i = 0; i < codes.size(); ++i)
    codes[i] = static_cast<Integer>(static_cast<std::int8_t>(start + i * i * step) >> shift);
  if (!codes.empty()) codes.back() = static_cast<Integer>(play.or_hostile(1));
  return codes;
}

qj_status create(Play& play, const qj_linear_options& options, qj_linear** layer) {
  const std::span<const float> bias = play.floats(play.flip() ? options.outputs : 0);
  const std::size_t count = options.inputs * options.outputs;
  if (play.flip()) {
    return qj_linear_create(play.floats(count, play.choice<FloatType>()), bias.data(), bias.size(),
                            &options, layer, play.error());
  }
  const std::size_t groups =
      options.weight_group == 0 ? 1 : (options.inputs - 1) / options.weight_group + 1;
  const std::size_t terms = play.flip() ? options.outputs * groups : 1;
  const bool is_int4 = options.weight_type == QJ_LINEAR_INT4;
  const auto codes = draw_codes<std::int8_t>(play, count, is_int4);
  const auto points = draw_codes<std::int32_t>(play, play.flip() ? terms : 0, is_int4);
  const std::span<const float> scales = play.floats(terms);
  const qj_quantized_weights weights{play.input(codes), codes.size(),       scales.data(),
                                     scales.size(),     play.input(points), points.size()};
  return qj_linear_from_quantized(&weights, bias.data(), bias.size(), &options, layer,
                                  play.error());
}

std::size_t extent(std::size_t rows, std::size_t width, std::size_t stride) {
  return rows == 0 ? 0 : (rows - 1) * std::max(stride, width) + width;
}

}  // namespace

void run_script(Play& play) {
  const qj_linear_options options = draw_options(play);
  Owned<qj_linear, qj_linear_free> layer;
  if (!play.ok(create(play, options, &layer.handle))) return;
  play.expect_isa(qj_linear_isa(layer.handle));

  const std::size_t rows =
      play.size(0, options.inputs >= 500 || options.inputs * options.outputs < 500 ? 115 : 14);
  qj_run_options run = play.run_options(qj_linear_scratch_size(layer.handle, rows));
  run.in_stride = play.flip() ? play.or_hostile(options.inputs + play.between(0, 9)) : 0;
  run.out_stride = play.flip() ? play.or_hostile(options.outputs + play.between(0, 9)) : 0;
  const qj_const_floats in =
      play.floats(extent(rows, options.inputs, run.in_stride), play.choice<FloatType>());
  const qj_floats out =
      play.output(extent(rows, options.outputs, run.out_stride), options.output.type);
  if (play.ok(qj_linear_run(layer.handle, in, rows, out, &run, play.error())))
    play.expect_same(out);
}

}  // namespace quantjit::test
