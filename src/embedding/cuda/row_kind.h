#pragma once

#include <cstddef>
#include <string_view>

#include "cuda/program.h"
#include "embedding/bag_desc.h"

namespace quantjit {

/// All that a lookup kernel is specialised to for one table. Its other options cost so little on a
/// GPU that they are arguments, which lets a collection's tables share their code.
struct RowKind {
  explicit RowKind(const BagDesc& desc);

  void define_in(cuda::Source& source, std::string_view name) const;
  /// How many blocks work on one strip of bags.
  std::size_t parts() const;

  ref::RowGeometry row;
  bool takes_max;
  std::size_t alignment;  ///< Of every row's values and terms, up to 16 bytes.
  std::size_t values;     ///< For each lane.
  std::size_t team;
  std::size_t in_flight;  ///< How many rows a team fetches at once.
};

}  // namespace quantjit
