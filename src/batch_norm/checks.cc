#include "batch_norm/checks.h"

#include "base/checks.h"

namespace quantjit {

NormDesc checked_norm(std::size_t channels, const BatchNormOptions& options) {
  require_within(channels, kNormChannels, "the number of channels");
  validate(options);
  return {channels, options};
}

ref::ChannelTensor checked_input(const NormDesc& desc, ConstFloatSpan in, BatchShape shape,
                                 CudaStream stream) {
  require_stream_suits(desc.options.device, stream);
  require_type(in.type(), desc.options.type, "the input");
  const std::size_t count = checked_product(shape.batch, shape.spatial, "the input");
  require_size(in, checked_product(count, desc.channels, "the input"), "the input");
  const auto* data = static_cast<const std::byte*>(in.data());
  if (desc.options.layout == ChannelLayout::channels_last || count == 0)
    return {data, in.type(), count, desc.channels, 1};
  return {data, in.type(), shape.batch, desc.channels, shape.spatial};
}

std::span<std::byte> checked_output(const ref::ChannelTensor& in, FloatSpan out) {
  require_type(out.type(), in.type, "the output");
  require_size(out, in.values_per_channel() * in.channels, "the output");
  const std::span bytes(static_cast<std::byte*>(out.data()), in.size_bytes());
  if (bytes.data() != in.data)
    require_apart(bytes, {in.data, in.size_bytes()}, "the input, but does not start with it");
  return bytes;
}

}  // namespace quantjit
