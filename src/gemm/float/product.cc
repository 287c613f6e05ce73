#include "gemm/float/product.h"

#include "base/cpu_facts.h"
#include "base/pages.h"
#include "ref/floats.h"

namespace quantjit {
namespace {

/// A single panel is not swept, or is the narrow one after a sweep, so it prefetches nothing.
jit::PrefetchStream stream_over(std::span<const float> memory,
                                std::span<const jit::TileTable> tiles, std::size_t panels) {
  if (memory.empty() || panels == 1) return {};
  std::size_t steps = 0;
  for (const jit::TileTable& table : tiles) steps += table.repeats * panels * table.window.rows;
  if (steps == 0) return {};
  return {reinterpret_cast<std::uintptr_t>(memory.data()), memory.size_bytes() / steps};
}

}  // namespace

template <class Visit>
void FloatProduct::for_each_in_panel(std::size_t group, std::size_t panel, Visit visit) const {
  const std::size_t filter_size = shape_.channels * shape_.taps;
  const std::size_t first = (group * shape_.outputs + panels_[panel].first_column) * filter_size;
  std::uint8_t* packed = panel_weights(group, panel);
  for (std::size_t block = 0; block < shape_.channels; block += ref::kChannelBlock) {
    const std::size_t count = std::min(ref::kChannelBlock, shape_.channels - block);
    for (std::size_t i = 0; i < shape_.taps * count; ++i) {
      const std::size_t element = first + (block + i % count) * shape_.taps + i / count;
      for (std::size_t column = 0; column < panels_[panel].columns; ++column) {
        visit(element + column * filter_size, packed + column * size_of(weight_type_));
      }
      packed += panels_[panel].width * size_of(weight_type_);
    }
  }
}

template <class Visit>
void FloatProduct::for_each_weight(Visit visit) const {
  for (std::size_t group = 0; group < all_groups(); ++group) {
    for (std::size_t panel = 0; panel < panels_.count(); ++panel)
      for_each_in_panel(group, panel, visit);
  }
}

FloatProduct::FloatProduct(Isa isa, const Shape& shape, std::span<const float> weights,
                           FloatType weight_type, std::vector<float> bias,
                           const ref::Epilogue& epilogue)
    : shape_(shape),
      weight_type_(weight_type),
      out_size_(size_of(epilogue.output.type)),
      panels_(shape.outputs, facts_of(isa).lanes, jit::tile_vectors(facts_of(isa))),
      group_bytes_(panels_.last() * panel_bytes(0) + panel_bytes(panels_.last())),
      bias_(std::move(bias)),
      packed_(allocate_pages(all_groups() * group_bytes_)) {
  // Every tile reads all of a pass's weights, so these should stay in L2 beside the next pass's.
  const std::size_t block_bytes = panel_bytes(0) / shape.channels * ref::kChannelBlock;
  blocks_per_pass_ = std::max<std::size_t>(1, cpu_facts().l2_bytes / 4 / block_bytes);
  for_each_weight([&](std::size_t i, std::uint8_t* packed) {
    ref::store_float(packed, weight_type, 0, weights[i]);
  });
  generate_kernels(isa, epilogue);
  if (kernel_spec(panels_[0], epilogue).sweeps_panels())
    swept_panels_ = shape.outputs / panels_[0].columns;
}

void FloatProduct::generate_kernels(Isa isa, const ref::Epilogue& epilogue) {
  kernels_.clear();
  for (std::size_t panel = 0; panel < panels_.count(); ++panel)
    kernels_.push_back(jit::float_tile_kernel(isa, kernel_spec(panels_[panel], epilogue)));
}

jit::FloatKernelSpec FloatProduct::kernel_spec(const Panel& panel,
                                               const ref::Epilogue& epilogue) const {
  jit::FloatKernelSpec spec{.weight_type = weight_type_,
                            .channels = shape_.channels,
                            .taps = shape_.taps,
                            .columns = panel.columns,
                            .multiplier = shape_.multiplier,
                            .sums_per_tap = shape_.positions.has_value(),
                            .exceeds_l2 = packed_size() > cpu_facts().l2_bytes,
                            .epilogue = epilogue};
  if (spec.multiplier != 0) {
    spec.first_input_columns =
        std::min(spec.multiplier - panel.first_column % spec.multiplier, panel.columns);
  }
  return spec;
}

std::size_t FloatProduct::panel_bytes(std::size_t panel) const {
  return shape_.channels * shape_.taps * panels_[panel].width * size_of(weight_type_);
}

std::uint8_t* FloatProduct::panel_weights(std::size_t group, std::size_t panel) const {
  return packed_.get() + group * group_bytes_ + panel * panel_bytes(0);
}

FloatWeights FloatProduct::unpack() const {
  std::vector<float> weights(bias_.size() * shape_.channels * shape_.taps);
  for_each_weight([&](std::size_t i, const std::uint8_t* packed) {
    weights[i] = ref::load_float(packed, weight_type_, 0);
  });
  return {std::move(weights), bias_};
}

void FloatProduct::run(std::span<const jit::TileTable> tiles, std::size_t first_panel,
                       std::size_t end_panel, std::size_t position,
                       const Upcoming& upcoming) const {
  // NOLINTNEXTLINE(*-member-init): the first pass writes what later ones read
  alignas(kCacheLine) std::array<float, kMaxTiles * jit::kTileRows * jit::kMaxTileColumns>
      partial_sums;
  const std::size_t blocks = shape_.channels / ref::kChannelBlock;
  // Passes let several tiles reuse weights from L2. A single tile reuses none, so it takes one
  // pass.
  const std::size_t per_pass =
      tiles.size() == 1 && tiles[0].repeats == 1 ? blocks : blocks_per_pass_;
  for (std::size_t i = first_panel, count = 0; i < end_panel; i += count) {
    count = i < swept_panels_ ? std::min(swept_panels_, end_panel) - i : 1;
    const std::size_t group = shape_.groups == 1 ? 0 : i / panels_.count();
    const std::size_t panel = i - group * panels_.count();
    const std::size_t column = group * shape_.outputs + panels_[panel].first_column;
    const std::size_t input =
        shape_.multiplier != 0 ? column / shape_.multiplier : group * shape_.channels;
    const std::size_t channel_bytes = shape_.taps * panels_[panel].width * size_of(weight_type_);
    const std::uint8_t* weights = panel_weights(position * shape_.groups + group, panel);
    std::size_t block = 0;
    do {
      const std::size_t end = std::min(blocks, block + per_pass);
      const std::size_t channel = block * ref::kChannelBlock;
      const jit::FloatTileArgs args{
          .tiles = tiles.data(),
          .tiles_end = tiles.data() + tiles.size(),
          .weights = weights + channel * channel_bytes,
          .whole_blocks = end - block,
          .is_first = block == 0,
          .is_last = end == blocks,
          .in_offset = (input + channel) * sizeof(float),
          .out_offset = column * out_size_,
          .bias = &bias_[position * shape_.groups * shape_.outputs + column],
          .panels = count,
          .streams = {stream_over(upcoming[0], tiles, count),
                      stream_over(upcoming[1], tiles, count)},
          .partial_sums = partial_sums.data()};
      (*kernels_[panel])(&args);
      block = end;
    } while (block < blocks);
  }
}

}  // namespace quantjit
