// The checks that inference and training share.
#pragma once

#include <span>

#include "batch_norm/engine.h"

namespace quantjit {

NormDesc checked_norm(std::size_t channels, const BatchNormOptions& options);
ref::ChannelTensor checked_input(const NormDesc& desc, ConstFloatSpan in, BatchShape shape,
                                 CudaStream stream);
/// The bytes of `out` that a call writes. They are either the input itself or apart from it.
std::span<std::byte> checked_output(const ref::ChannelTensor& in, FloatSpan out);

}  // namespace quantjit
