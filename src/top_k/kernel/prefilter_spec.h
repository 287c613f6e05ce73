// What the prefilter's kernels are specialised to, and the arguments that they take.
#pragma once

#include <array>

#include "base/checks.h"
#include "gemm/int8/product.h"
#include "jit/kernel_cache.h"
#include "ref/row_geometry.h"

namespace quantjit::jit {

/// Both operands are padded to whole steps of AMX, which every other step divides.
constexpr std::size_t kAmxStep = 64;

struct PrefilterSpec {
  const Int8Product::Format& format() const { return product->format(); }
  std::size_t code_row_bytes() const { return round_up(row.dim, kAmxStep); }

  ref::RowGeometry row = {};
  const Int8Product* product = nullptr;
  std::size_t vectors = 0;  ///< Of queries in a panel. The staging kernel has no use for it.
};

struct RowTermPair {
  float scale;
  float bias;
};

/// The kernel takes whole row groups, so valid entries must pad the list to that length.
struct StageArgs {
  const std::uint8_t* const* rows;
  std::uint64_t count;  ///< At least one.
  std::uint8_t* codes;
  RowTermPair* terms;
};

/// Puts the codes of the listed rows where and how the product reads its activations.
KernelPtr stage_kernel(Isa isa, const PrefilterSpec& spec);

/// The terms of top_k/bound.h for a panel's queries. Their packed weights follow.
struct PanelTerms {
  std::array<std::int32_t, kMaxTileColumns> starts;
  std::array<float, kMaxTileColumns> scaled_sums;
};

/// The kernel takes whole tiles of rows, so the arrays need room for those.
struct PrefilterArgs {
  const std::uint8_t* codes;
  const RowTermPair* terms;
  std::uint64_t count;  ///< At least one.
  const PanelTerms* panel;
  const float* offsets;
  std::uint64_t* discarded;             ///< For each row, a bit for each query.
  const std::uint8_t* const* upcoming;  ///< As many rows, which are only prefetched.
  std::int32_t* sums;                   ///< For AMX: room for kAmxRows rows of a panel.
};

constexpr std::size_t kAmxRows = 32;

/// Tests the bound for each staged row with each query of one panel.
KernelPtr prefilter_kernel(Isa isa, const PrefilterSpec& spec);

/// The part of a prefilter kernel that follows the product.
class BoundTest {
 public:
  BoundTest(Emitter& e, const PrefilterSpec& spec);

  Mem starts() const { return at(panel_) + offsetof(PanelTerms, starts); }
  Mem weights() const { return at(panel_) + sizeof(PanelTerms); }
  /// Stores the bits for the next rows, from their integer sums, and overwrites those.
  void take(const Tile& sums);
  void jump_unless_done(Label target);

 private:
  Emitter& e_;
  std::size_t row_bytes_;
  Gp panel_;
  Gp offsets_;
  Gp position_;
};

}  // namespace quantjit::jit

template <>
inline constexpr auto quantjit::kFields<quantjit::jit::PrefilterSpec> =
    fields(field("", &jit::PrefilterSpec::row), field("product", &jit::PrefilterSpec::product),
           field("vectors", &jit::PrefilterSpec::vectors));
