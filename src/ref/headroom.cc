#include "ref/headroom.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace quantjit::ref {
namespace {

constexpr int kLargestCode = 127;

/// The positions of one lane, among `size` consecutive weights.
class Lane {
 public:
  /// The lane that position `k` is in.
  Lane(std::size_t k, std::size_t size, const Chain& chain) {
    const std::size_t span = chain.length * kChainGroup;
    const std::size_t start = k & ~(span - 1);
    for (std::size_t pair = start + (k & 2); pair < start + span; pair += kChainGroup) {
      for (std::size_t i = pair; i < std::min(pair + 2, size); ++i) positions_[count_++] = i;
    }
  }

  const std::size_t* begin() const { return positions_.data(); }
  const std::size_t* end() const { return positions_.data() + count_; }

  /// The summed magnitudes of the codes that have this sign.
  int load(std::span<const std::int8_t> codes, int sign) const {
    int sum = 0;
    for (const std::size_t k : *this) sum += std::max(sign * codes[k], 0);
    return sum;
  }

 private:
  std::array<std::size_t, 2 * kLongestChain> positions_;  // NOLINT(*-member-init): see `count_`
  std::size_t count_ = 0;
};

/// Calls `visit(lane, sign)` for each lane and each sign, until it returns false.
template <class Visit>
bool for_each_side(std::size_t size, const Chain& chain, const Visit& visit) {
  for (std::size_t start = 0; start < size; start += chain.length * kChainGroup) {
    for (const Lane& lane : {Lane(start, size, chain), Lane(start + 2, size, chain)}) {
      if (!visit(lane, 1) || !visit(lane, -1)) return false;
    }
  }
  return true;
}

/// The weights of one sign in one lane.
struct Side {
  double sum = 0;
  double count = 0;
};

/// The sides whose weights add up to more than `limit`.
std::vector<Side> sides_above(double limit, SourceRow weights, std::size_t row_size, double center,
                              const Chain& chain) {
  std::vector<Side> sides;
  for (std::size_t row = 0; row < weights.size; row += row_size) {
    for_each_side(row_size, chain, [&](const Lane& lane, int sign) {
      Side side;
      for (const std::size_t k : lane) {
        const double magnitude = sign * (weights[row + k] - center);
        if (magnitude > 0) side = {side.sum + magnitude, side.count + 1};
      }
      if (side.sum > limit) sides.push_back(side);
      return true;
    });
  }
  return sides;
}

/// Moves codes towards zero until the side fits, each time the one that it harms least.
void trim(const Lane& lane, int sign, int limit, std::span<const double> targets,
          std::span<std::int8_t> codes) {
  const auto harm = [&](std::size_t k) {
    return sign * codes[k] > 0 ? sign * (targets[k] - codes[k]) : HUGE_VAL;
  };
  for (int excess = lane.load(codes, sign) - limit; excess > 0; --excess) {
    const auto is_less_harmed = [&](std::size_t a, std::size_t b) { return harm(a) < harm(b); };
    std::int8_t& code = codes[*std::min_element(lane.begin(), lane.end(), is_less_harmed)];
    code = static_cast<std::int8_t>(code - sign);
  }
}

// The inputs' mean, which is large after a ReLU, multiplies the sum of the weights' errors. That
// sum can be cancelled at almost no cost, by rounding a few near-ties the other way. Carrying each
// error over to the next weight would cancel it too, but doubles the squared error.
void cancel_total_error(std::span<const double> targets, const Chain& chain,
                        std::span<std::int8_t> codes) {
  double total = 0;
  for (std::size_t k = 0; k < codes.size(); ++k) total += targets[k] - codes[k];
  const int sign = total > 0 ? 1 : -1;
  std::vector<std::pair<double, std::size_t>> near_ties;  // The nearest will be first.
  for (std::size_t k = 0; k < codes.size(); ++k) {
    const double error = sign * (targets[k] - codes[k]);
    if (error > 0.25 && sign * codes[k] < kLargestCode) near_ties.emplace_back(-error, k);
  }
  std::sort(near_ties.begin(), near_ties.end());
  for (const auto& near_tie : near_ties) {
    if (sign * total <= 0.5) return;
    const std::size_t k = near_tie.second;
    const bool adds_load = sign * codes[k] >= 0;
    if (adds_load && Lane(k, codes.size(), chain).load(codes, sign) >= chain.lane_limit()) continue;
    codes[k] = static_cast<std::int8_t>(codes[k] + sign);
    total -= sign;
  }
}

}  // namespace

bool has_headroom(std::span<const std::int8_t> codes, const Chain& chain) {
  return for_each_side(codes.size(), chain,
                       [&, limit = chain.lane_limit()](const Lane& lane, int sign) {
                         return lane.load(codes, sign) <= limit;
                       });
}

// A larger step costs every weight precision, and a smaller one clips the fullest sides. For n
// weights, and a side's excess shared evenly among its own, the squared error is about
//
//     n * step^2 / 12  +  sum over sides of  max(side.sum - limit * step, 0)^2 / side.count.
//
// Each round finds the minimum for the sides that are clipped so far. The step only grows, and
// stops when those sides stay the same.
double step_with_headroom(SourceRow weights, std::size_t row_size, double center,
                          const Chain& chain) {
  const double limit = chain.lane_limit();
  double step = 0;
  for (std::size_t i = 0; i < weights.size; ++i)
    step = std::max(step, std::abs(weights[i] - center));
  step /= kLargestCode;
  std::vector<Side> clipped = sides_above(limit * step, weights, row_size, center, chain);
  do {
    double numerator = 0;
    double denominator = static_cast<double>(weights.size) / 12;
    for (const Side& side : clipped) {
      numerator += limit * side.sum / side.count;
      denominator += limit * limit / side.count;
    }
    step = std::max(step, numerator / denominator);
  } while (std::erase_if(clipped, [&](const Side& side) { return side.sum <= limit * step; }) != 0);
  return step;
}

void round_with_headroom(std::span<const double> targets, const Chain& chain,
                         std::span<std::int8_t> codes) {
  for (std::size_t k = 0; k < codes.size(); ++k) {
    codes[k] = static_cast<std::int8_t>(
        std::clamp<double>(std::nearbyint(targets[k]), -kLargestCode, kLargestCode));
  }
  for_each_side(codes.size(), chain, [&](const Lane& lane, int sign) {
    trim(lane, sign, chain.lane_limit(), targets, codes);
    return true;
  });
  cancel_total_error(targets, chain, codes);
}

}  // namespace quantjit::ref
