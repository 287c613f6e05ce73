#include "fuzz/harness.h"

namespace quantjit::test {
namespace {

qj_size2d draw_size(Play& play, std::size_t low, std::size_t high) {
  return {play.size(low, high), play.size(low, high)};
}

qj_conv2d_options draw_conv_options(Play& play) {
  qj_conv2d_options options{};
  options.struct_size = sizeof(options);
  const bool is_depthwise = play.flip();
  const std::size_t groups = play.between(1, is_depthwise ? 40 : 3);
  options.groups = play.or_hostile(groups);
  options.in_channels = play.or_hostile(groups * play.between(1, is_depthwise ? 1 : 70));
  options.out_channels = play.or_hostile(groups * play.between(1, is_depthwise ? 3 : 35));
  options.kernel = draw_size(play, 1, 4);
  options.stride = draw_size(play, 0, 3);
  options.dilation = draw_size(play, 0, 3);
  for (std::size_t& side : options.padding) side = play.size(0, 4);
  options.activation = play.activation();
  options.isa = play.isa();
  return options;
}

/// Hostile sizes may make this wrap around, as they would in a careless caller's code.
std::size_t output_extent(std::size_t padded, std::size_t kernel, std::size_t stride,
                          std::size_t dilation) {
  const std::size_t span = (kernel - 1) * std::max<std::size_t>(dilation, 1) + 1;
  return (padded - span) / std::max<std::size_t>(stride, 1) + 1;
}

std::size_t output_pixels(const qj_conv2d_options& options, qj_size2d image) {
  return output_extent(image.height + options.padding[0] + options.padding[2],
                       options.kernel.height, options.stride.height, options.dilation.height) *
         output_extent(image.width + options.padding[1] + options.padding[3], options.kernel.width,
                       options.stride.width, options.dilation.width);
}

}  // namespace

void run_script(Play& play) {
  qj_conv2d_options options = draw_conv_options(play);
  const qj_size2d image =
      draw_size(play, 1, options.in_channels * options.out_channels < 200 ? 20 : 4);
  const std::size_t pixels = output_pixels(options, image);
  const bool is_local = play.flip();
  if (is_local) options.local_image = {play.or_hostile(image.height), play.or_hostile(image.width)};
  const std::size_t filters = (is_local ? pixels : 1) * options.out_channels;
  const std::span<const float> weights =
      play.floats(filters * (options.in_channels / std::max<std::size_t>(options.groups, 1)) *
                  options.kernel.height * options.kernel.width);
  const std::span<const float> bias =
      play.floats(play.flip() ? filters : options.out_channels * play.between(0, 1));
  Owned<qj_conv2d, qj_conv2d_free> layer;
  if (!play.ok(qj_conv2d_create(weights.data(), weights.size(), bias.data(), bias.size(), &options,
                                &layer.handle, play.error()))) {
    return;
  }
  play.expect_isa(qj_conv2d_isa(layer.handle));

  const std::size_t batch = play.size(0, pixels < 10 ? 8 : 2);
  const std::span<const float> in =
      play.floats(batch * image.height * image.width * options.in_channels);
  const qj_floats out = play.output(batch * pixels * options.out_channels, QJ_FLOAT32);
  const qj_run_options run = play.run_options(0);
  if (play.ok(qj_conv2d_run(layer.handle, in.data(), in.size(), batch, image,
                            static_cast<float*>(out.data), out.size, &run, play.error()))) {
    play.expect_same(out);
  }
}

}  // namespace quantjit::test
