#include "embedding/cuda/row_kind.h"

#include <bit>

#include "base/checks.h"
#include "embedding/cuda/args.h"
#include "rows/cuda/row_constants.h"

namespace quantjit {
namespace {

/// A lane takes as much as one load gives it, unless the row is so narrow that half of the lanes in
/// the smallest team would have no work. With bytes, eight to a lane leave registers for twice as
/// many rows in flight, which small batches need.
std::size_t values_per_lane(const ref::RowGeometry& row, std::size_t alignment) {
  const std::size_t least = std::max(32U / row.bits, 2U);
  std::size_t values =
      std::clamp(8 * alignment / row.bits, least, std::size_t{gpu::kMostValuesPerLane});
  if (row.bits == 8 && row.dim <= std::size_t{8} * gpu::kWarpSize)
    values = std::min<std::size_t>(values, 8);
  while (values > least && gpu::kLeastTeam * values / 2 >= row.dim) values /= 2;
  return values;
}

}  // namespace

RowKind::RowKind(const BagDesc& desc)
    : row(desc.rules.row),
      takes_max(desc.rules.mode == Pooling::max),
      alignment(row_alignment(row, desc.rows.data)),
      values(values_per_lane(row, alignment)),
      team(std::clamp<std::size_t>(std::bit_ceil(ceil_div(row.dim, values)), gpu::kLeastTeam,
                                   gpu::kWarpSize)),
      in_flight(team == gpu::kLeastTeam || row.bytes_of(values) > 8 || alignment < 4 ? 4 : 8) {}

std::size_t RowKind::parts() const {
  return ceil_div(row.dim, team * values) * (team / gpu::kLeastTeam);
}

void RowKind::define_in(cuda::Source& source, std::string_view name) const {
  source.define(name, row_constants(row, alignment, values,
                                    {{"kTakesMax", takes_max},
                                     {"kTeam", team},
                                     {"kInFlight", in_flight},
                                     {"kParts", parts()}}));
}

}  // namespace quantjit
