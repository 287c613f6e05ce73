// Reading quantized rows is the inner loop of a lookup, and each architecture does it its own way.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "jit/emitter.h"
#include "ref/row_geometry.h"

namespace quantjit::jit {

/// A row's scale and bias. Either may be a scalar (see Vec::lane).
struct RowTerms {
  Vec scale;
  Vec bias;
};

struct Codes {
  Mem first;
  std::size_t count;
  std::size_t readable_bytes;  ///< From `first`. It may be more than the codes take.
};

using UseVector = std::function<void(std::size_t index, Vec values)>;

class RowDecoder {
 public:
  virtual ~RowDecoder() = default;

  /// Loads the scale and the bias at `terms`, both multiplied by `weight` if there is one.
  virtual RowTerms load_terms(Mem terms, std::optional<Mem> weight) = 0;
  /// The same, but it adds the bias to `biases`, and returns that sum as a scalar in its place.
  virtual RowTerms load_scale_and_add_bias(Mem terms, std::optional<Mem> weight, Vec biases) = 0;

  /// Hands the codes to `use` as vectors of floats, which it may overwrite. The lanes of a vector
  /// may be shuffled, and spare ones hold junk.
  virtual void decode(const Codes& codes, const UseVector& use) = 0;
  /// Like `decode`, but sets `values` to `fma(scale, code, bias)`. The bias is a whole vector.
  virtual void dequantize(const Codes& codes, const RowTerms& terms,
                          std::span<const Vec> values) = 0;
  /// Undoes the shuffle. Doing that once per bag is cheaper than once per row.
  virtual void restore_order(Vec /*values*/) {}
};

/// Emits the decoder's set-up, and takes the registers for its constants. Each architecture
/// defines it.
std::unique_ptr<RowDecoder> make_row_decoder(Emitter& e, const ref::RowGeometry& row);

}  // namespace quantjit::jit
