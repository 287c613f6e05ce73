// What the definitions of the linear layer and of convolution share.
#pragma once

#include <cstddef>

#include "base/options.h"

namespace quantjit::ref {

/// Float weights are summed in blocks of this many channels; within a block, tap by tap. With one
/// tap, as in a linear layer, that is simply the order of the inputs.
constexpr std::size_t kChannelBlock = 64;

/// Turns a sum into a result: `activation(fma(sum, input_factor, bias))`, stored as `output`.
struct Epilogue {
  float input_factor = 1;
  Activation activation = {};
  OutputFormat output = {};
};

}  // namespace quantjit::ref

template <>
inline constexpr auto quantjit::kFields<quantjit::ref::Epilogue> =
    fields(field("input_factor", &ref::Epilogue::input_factor),
           field("clamp_", &ref::Epilogue::activation), field("out_", &ref::Epilogue::output));
