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

using UseVector = std::function<void(std::size_t index, Vec values)>;

class RowDecoder {
 public:
  virtual ~RowDecoder() = default;

  /// Loads the scale and the bias at `terms`, both multiplied by `weight` if there is one.
  virtual RowTerms load_terms(Mem terms, std::optional<Mem> weight) = 0;
  /// Adds a bias to `sum`, and returns `sum` as a scalar.
  virtual Vec add_bias(Vec sum, Vec bias) = 0;

  /// Hands `count` codes to `use` as vectors of floats, which it may overwrite. Up to `readable`
  /// bytes may be read. The lanes of a vector may be shuffled, and spare ones hold junk.
  virtual void decode(Mem codes, std::size_t count, std::size_t readable, const UseVector& use) = 0;
  /// Undoes the shuffle. Doing that once per bag is cheaper than once per row.
  virtual void restore_order(Vec /*values*/) {}
};

/// Emits the decoder's set-up, and takes the registers for its constants. Each architecture
/// defines it.
std::unique_ptr<RowDecoder> make_row_decoder(Emitter& e, const ref::RowGeometry& row);

}  // namespace quantjit::jit
