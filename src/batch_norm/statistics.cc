#include "batch_norm/statistics.h"

#include <array>
#include <cstring>

#include "base/checks.h"
#include "base/cpu_facts.h"
#include "ref/floats.h"
#include "threads/parallel.h"

namespace quantjit {
namespace {

using ref::kSumLanes;
using ref::kValuesPerLane;

/// How many channels' sums a task keeps on its stack.
constexpr std::size_t kColumns = 512;
constexpr std::size_t kStreamDistance = 4096;
constexpr std::size_t kLeastRowsPerCall = 8;
constexpr std::size_t kValuesPerSumTask = std::size_t{1} << 16;

template <std::size_t kWidth>
struct alignas(kCacheLine) ShiftedSums {
  std::array<double, kWidth> shifts;
  std::array<double, kWidth> sums;
  std::array<double, kWidth> squares;
};

struct Prefetch {
  std::size_t distance;
  const std::byte* end;  ///< Of the whole input.
};

/// The kernel walks down a few columns at a time, so to the hardware prefetcher each row is a
/// stream of its own. Each call gets only as many rows as the prefetcher can follow.
template <std::size_t kWidth>
void add_rows(const DeviationKernel& kernel, const std::byte* in, std::size_t rows,
              const Prefetch& prefetch, ShiftedSums<kWidth>& state) {
  const std::size_t row_bytes = kernel.spec.row_stride * size_of(kernel.spec.type);
  const std::size_t step = std::max(kLeastRowsPerCall, 2048 / row_bytes);
  for (std::size_t row = 0; row < rows; row += step) {
    const std::size_t count = std::min(step, rows - row);
    const std::byte* first = in + row * row_bytes;
    const bool has_room =
        count * row_bytes + prefetch.distance <= static_cast<std::size_t>(prefetch.end - first);
    const jit::DeviationArgs args{first,
                                  count,
                                  state.shifts.data(),
                                  state.sums.data(),
                                  state.squares.data(),
                                  has_room ? prefetch.distance : 0};
    (*kernel.code)(&args);
  }
}

/// Sums one channel's values, which arrive in pieces of any length. The kernel sees them as rows of
/// kSumLanes columns, one column per lane.
class LaneSums {
 public:
  LaneSums(const DeviationKernel& kernel, const std::byte* first, const Prefetch& prefetch)
      : kernel_(kernel), first_(first), prefetch_(prefetch), size_(size_of(kernel.spec.type)) {
    state_.shifts.fill(ref::load_float(first, kernel.spec.type, 0));
  }

  // Long pieces are read in place. Short ones, and the ends of long ones, are gathered first.
  void add(const std::byte* values, std::size_t count) {
    count_ += count;
    if (count >= kGathered / 2) {
      const std::size_t head = (kSumLanes - gathered_ % kSumLanes) % kSumLanes;
      const std::size_t rows = (count - head) / kSumLanes;
      gather(values, head);
      flush();
      add_rows(kernel_, values + head * size_, rows, prefetch_, state_);
      values += (head + rows * kSumLanes) * size_;
      count -= head + rows * kSumLanes;
    }
    gather(values, count);
    if (gathered_ >= kGathered / 2) flush();
  }

  Moments finish() {
    while (gathered_ % kSumLanes != 0)
      gather(first_, 1);  // Pads with the shift, whose deviation is 0.
    flush();
    double sum = 0;
    double squares = 0;
    for (std::size_t lane = 0; lane < kSumLanes; ++lane) {
      sum += state_.sums[lane];
      squares += state_.squares[lane];
    }
    return ref::moments_from_sums(count_, state_.shifts[0], sum, squares);
  }

 private:
  static constexpr std::size_t kGathered = 16 * kSumLanes;

  void gather(const std::byte* values, std::size_t count) {
    std::memcpy(buffer_.data() + gathered_ * size_, values, count * size_);
    gathered_ += count;
  }

  /// Takes the buffer's whole rows.
  void flush() {
    const std::size_t rest = gathered_ % kSumLanes;
    add_rows(kernel_, buffer_.data(), gathered_ / kSumLanes, {0, buffer_.data()}, state_);
    std::memmove(buffer_.data(), buffer_.data() + (gathered_ - rest) * size_, rest * size_);
    gathered_ = rest;
  }

  ShiftedSums<kSumLanes> state_{};
  alignas(kCacheLine)
      std::array<std::byte, kGathered * sizeof(float)> buffer_;  // NOLINT(*-member-init)
  const DeviationKernel& kernel_;
  const std::byte* first_;
  Prefetch prefetch_;
  std::size_t size_;
  std::size_t gathered_ = 0;
  std::size_t count_ = 0;
};

}  // namespace

Statistics::Statistics(Isa isa, FloatType type, std::size_t channels)
    : channels_(channels),
      type_(type),
      blocks_at_once_(std::clamp<std::size_t>(16 * kColumns / channels, 1, 128)),
      columns_(isa, {type, std::min(channels, kColumns), channels}),
      last_columns_(isa, {type, (channels - 1) % kColumns + 1, channels}),
      lanes_(isa, {type, kSumLanes, kSumLanes}) {}

void Statistics::measure_columns(const ref::ChannelTensor& in, std::size_t block,
                                 std::size_t first_channel, Moments* moments) const {
  const DeviationKernel& kernel = first_channel + kColumns < channels_ ? columns_ : last_columns_;
  const std::size_t columns = kernel.spec.columns;
  const std::size_t rows = std::min(kValuesPerLane, in.outer - block * kValuesPerLane);
  const std::byte* top_row =
      in.data + (block * kValuesPerLane * channels_ + first_channel) * size_of(type_);
  ShiftedSums<kColumns> state;  // NOLINT(*-member-init): the columns in use are set here
  for (std::size_t i = 0; i < round_up(columns, 8); ++i) {
    state.shifts[i] = i < columns ? ref::load_float(top_row, type_, i) : 0;
    state.sums[i] = state.squares[i] = 0;
  }
  // Contiguous rows are one stream, so fetch at least a whole kernel call ahead in it. In parts of
  // rows, fetch the columns that the kernel will walk down next.
  const std::size_t distance =
      kernel.spec.is_contiguous()
          ? std::max(kStreamDistance, kLeastRowsPerCall * columns * size_of(type_))
          : kSumLanes * size_of(type_);
  add_rows(kernel, top_row, rows, {distance, in.data + in.size_bytes()}, state);
  for (std::size_t i = 0; i < columns; ++i)
    moments[i] = ref::moments_from_sums(rows, state.shifts[i], state.sums[i], state.squares[i]);
}

Moments Statistics::measure_channel(const ref::ChannelTensor& in, std::size_t block,
                                    std::size_t channel) const {
  const std::size_t begin = block * kValuesPerLane * kSumLanes;
  const auto address = [&](std::size_t plane, std::size_t offset) {
    return in.data + ((plane * channels_ + channel) * in.inner + offset) * size_of(type_);
  };
  std::size_t plane = begin / in.inner;
  std::size_t offset = begin % in.inner;
  // What follows a short plane in memory belongs to another channel, so fetch the next plane
  // instead.
  const std::size_t plane_bytes = in.inner * size_of(type_);
  const std::size_t distance =
      plane_bytes <= 4 * kStreamDistance ? channels_ * plane_bytes : kStreamDistance;
  LaneSums sums(lanes_, address(plane, offset), {distance, in.data + in.size_bytes()});
  for (std::size_t left = std::min(kValuesPerLane * kSumLanes, in.values_per_channel() - begin);
       left > 0; ++plane, offset = 0) {
    const std::size_t count = std::min(left, in.inner - offset);
    sums.add(address(plane, offset), count);
    left -= count;
  }
  return sums.finish();
}

void Statistics::accumulate(const ref::ChannelTensor& in, std::span<Moments> totals,
                            Moments* workspace, Executor* executor) const {
  const bool by_columns = in.inner == 1;
  const std::size_t block_size = by_columns ? kValuesPerLane : kValuesPerLane * kSumLanes;
  const std::size_t blocks = ceil_div(in.values_per_channel(), block_size);
  const std::size_t part_channels = by_columns ? std::min(kColumns, channels_) : 1;
  const std::size_t parts = ceil_div(channels_, part_channels);
  const std::size_t part_values =
      part_channels * std::clamp<std::size_t>(in.values_per_channel(), 1, block_size);
  for (std::size_t first = 0; first < blocks; first += blocks_at_once_) {
    const std::size_t count = std::min(blocks_at_once_, blocks - first);
    parallel_ranges(executor, count * parts, kValuesPerSumTask / part_values,
                    [&](std::size_t begin, std::size_t end) {
                      for (std::size_t i = begin; i < end; ++i) {
                        const std::size_t channel = i % parts * part_channels;
                        Moments* moments = workspace + i / parts * channels_ + channel;
                        if (by_columns) {
                          measure_columns(in, first + i / parts, channel, moments);
                        } else {
                          *moments = measure_channel(in, first + i / parts, channel);
                        }
                      }
                    });
    for (std::size_t block = 0; block < count; ++block) {
      for (std::size_t channel = 0; channel < channels_; ++channel)
        totals[channel].merge(workspace[block * channels_ + channel]);
    }
  }
}

}  // namespace quantjit
