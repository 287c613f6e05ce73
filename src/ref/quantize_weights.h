// The definition of the linear layer's weight quantizer.
#pragma once

#include <quantjit/linear.h>

#include "ref/linear.h"

namespace quantjit::ref {

/// A matrix of this shape and format that has no codes or scales yet.
QuantizedMatrix empty_matrix(const LinearShape& shape, const LinearOptions& options);

/// `weights` is [outputs, inputs], and all are finite.
QuantizedMatrix quantize_weights(SourceRow weights, const LinearShape& shape,
                                 const LinearOptions& options);

/// The weights that the codes stand for, as [outputs, inputs].
std::vector<float> dequantize_weights(const QuantizedMatrix& matrix);

}  // namespace quantjit::ref
