// The output is divided into rectangles in which the same taps lie inside the image, and a tile
// takes its pixels from one rectangle, across rows and images. So padding is never read or
// multiplied, and a tile's indirection table is just two addresses per pixel. A 3 x 3 filter with a
// padding of 1 gives nine such regions, shown with the taps that each uses:
//
//     +-------+---------------+-------+
//     | 2 x 2 |     2 x 3     | 2 x 2 |
//     +-------+---------------+-------+
//     | 3 x 2 |     3 x 3     | 3 x 2 |
//     +-------+---------------+-------+
//     | 2 x 2 |     2 x 3     | 2 x 2 |
//     +-------+---------------+-------+
#include "conv/tiling.h"

#include <array>

#include "base/cpu_facts.h"
#include "conv/axis.h"
#include "threads/parallel.h"

namespace quantjit {
namespace {

/// Multiply-adds in a task: 10 to 30 microseconds.
constexpr double kTilingTaskCost = 1 << 20;
/// The multiply-adds that would take a few times as long as passing one region.
constexpr double kRegionCost = 1 << 11;
constexpr double kMaxTilingTasks = 1024;
/// Images of up to this many times the size of L2 arrive fast enough without prefetching.
constexpr std::size_t kCachedL2s = 16;
constexpr std::size_t kPixelsAhead = 3 * jit::kTileRows;

struct Region {
  AxisRun rows;
  AxisRun columns;
};

struct Pixel {
  std::size_t image;
  std::size_t y;
  std::size_t x;
};

/// The values of `count` pixels, from a few tiles after `position`, as far as the images reach.
std::span<const float> ahead_of(std::span<const float> images, std::size_t position,
                                std::size_t per_pixel, std::size_t count) {
  const auto rest = images.subspan(std::min(position + kPixelsAhead * per_pixel, images.size()));
  return rest.first(std::min(count * per_pixel, rest.size()));
}

class Geometry {
 public:
  explicit Geometry(const ref::ConvCall& call)
      : call_(call),
        vertical_{
            call.image.height,          call.output.height,           call.shape.kernel.height,
            call.options.stride.height, call.options.dilation.height, call.options.padding.top},
        horizontal_{
            call.image.width,          call.output.width,           call.shape.kernel.width,
            call.options.stride.width, call.options.dilation.width, call.options.padding.left},
        in_bytes_(call.shape.in_channels * sizeof(float)),
        out_bytes_(call.shape.out_channels * sizeof(float)) {}

  Region region_at(std::size_t y, std::size_t x) const {
    return {vertical_.run_from(y), horizontal_.run_from(x)};
  }

  /// The last region is followed by the first.
  Region next_region(const Region& region) const {
    if (region.columns.end < horizontal_.outputs)
      return {region.rows, horizontal_.run_from(region.columns.end)};
    return region_at(region.rows.end < vertical_.outputs ? region.rows.end : 0, 0);
  }

  std::size_t pixels(const Region& region) const {
    return call_.batch * region.rows.size() * region.columns.size();
  }
  std::size_t tiles(const Region& region) const { return ceil_div(pixels(region), jit::kTileRows); }

  struct Totals {
    std::size_t regions = 0;
    std::size_t tiles = 0;
  };

  Totals totals() const {
    Totals sum;
    Region region = region_at(0, 0);
    do {
      sum = {sum.regions + 1, sum.tiles + tiles(region)};
      region = next_region(region);
    } while (region.rows.begin != 0 || region.columns.begin != 0);
    return sum;
  }

  jit::TapWindow window(const Region& region) const {
    const std::size_t column_step = horizontal_.dilation * in_bytes_;
    return {.first = region.rows.first_tap * horizontal_.kernel + region.columns.first_tap,
            .rows = region.columns.taps == 0 ? 0 : region.rows.taps,
            .columns = region.columns.taps,
            .taps_between_rows = horizontal_.kernel - region.columns.taps,
            .column_step = column_step,
            .row_skip = vertical_.dilation * horizontal_.inputs * in_bytes_ -
                        region.columns.taps * column_step};
  }

  std::uintptr_t in_address(const Region& region, const Pixel& pixel) const {
    const std::size_t row =
        pixel.image * vertical_.inputs + vertical_.input_of(pixel.y, region.rows);
    return reinterpret_cast<std::uintptr_t>(call_.in) +
           (row * horizontal_.inputs + horizontal_.input_of(pixel.x, region.columns)) * in_bytes_;
  }

  std::uintptr_t out_address(const Pixel& pixel) const {
    return reinterpret_cast<std::uintptr_t>(call_.out) +
           ((pixel.image * vertical_.outputs + pixel.y) * horizontal_.outputs + pixel.x) *
               out_bytes_;
  }

  /// What to prefetch during `count` pixels from this one. Both images are fetched in the order of
  /// their addresses, at the rate at which the pixels use them up, and a little ahead of need.
  FloatProduct::Upcoming upcoming(const Region& region, const Pixel& pixel,
                                  std::size_t count) const {
    const std::size_t in_channels = call_.shape.in_channels;
    const std::size_t out_channels = call_.shape.out_channels;
    const std::span in(call_.in, call_.batch * vertical_.inputs * horizontal_.inputs * in_channels);
    const std::span<const float> out(
        call_.out, call_.batch * vertical_.outputs * horizontal_.outputs * out_channels);
    const bool is_cached = in.size_bytes() + out.size_bytes() <= kCachedL2s * cpu_facts().l2_bytes;
    if (is_cached || region.columns.size() < jit::kTileRows || region.rows.taps == 0) return {};
    const std::size_t last_row = pixel.image * vertical_.inputs +
                                 vertical_.input_of(pixel.y, region.rows) +
                                 (region.rows.taps - 1) * vertical_.dilation;
    const std::size_t per_pixel = vertical_.stride * horizontal_.stride * in_channels;
    const std::size_t out_row = pixel.image * vertical_.outputs + pixel.y;
    return {ahead_of(in, last_row * horizontal_.inputs * in_channels + pixel.x * per_pixel,
                     per_pixel, count),
            ahead_of(out, (out_row * horizontal_.outputs + pixel.x) * out_channels, out_channels,
                     count)};
  }

  std::size_t in_step() const { return horizontal_.stride * in_bytes_; }
  std::size_t out_step() const { return out_bytes_; }

 private:
  const ref::ConvCall& call_;
  Axis vertical_;
  Axis horizontal_;
  std::size_t in_bytes_;
  std::size_t out_bytes_;
};

/// Builds the tables of consecutive tiles, region after region.
class TileWalker {
 public:
  TileWalker(const Geometry& geometry, std::size_t first_tile)
      : geometry_(geometry), region_(geometry.region_at(0, 0)) {
    for (; first_tile >= geometry.tiles(region_); region_ = geometry.next_region(region_)) {
      first_tile -= geometry.tiles(region_);
    }
    enter_region(first_tile);
  }

  /// What to prefetch during the next `tiles` tiles.
  FloatProduct::Upcoming upcoming(std::size_t tiles) const {
    if (tile_ == tiles_) return {};
    return geometry_.upcoming(region_, pixel_, tiles * jit::kTileRows);
  }

  /// Returns how many tiles the table serves, which is at most `most`.
  std::size_t next(jit::TileTable& table, std::size_t most) {
    if (tile_ == tiles_) {
      region_ = geometry_.next_region(region_);
      enter_region(0);
    }
    table.window = window_;
    const bool is_fuller = tile_ < fuller_tiles_;
    const std::size_t rows = least_rows_ + (is_fuller ? 1 : 0);
    const std::size_t alike = std::min(most, (is_fuller ? fuller_tiles_ : tiles_) - tile_);
    // Tiles within one row of the image are a fixed step apart, so they can share a table.
    const std::size_t in_line = std::clamp(region_.columns.end - pixel_.x, rows, alike * rows);
    const std::size_t taken = set_strided_rows(table, {in_, geometry_.in_step()},
                                               {out_, geometry_.out_step()}, in_line, rows);
    if (pixel_.x + taken <= region_.columns.end) {
      advance(taken);
    } else {
      for (std::size_t i = 0; i < rows; ++i, advance(1)) {
        table.in[i] = in_;
        table.out[i] = out_;
      }
    }
    tile_ += table.repeats;
    return table.repeats;
  }

 private:
  // A region's pixels are spread evenly over its tiles, since a nearly empty tile is slow.
  void enter_region(std::size_t tile) {
    tile_ = tile;
    tiles_ = geometry_.tiles(region_);
    least_rows_ = geometry_.pixels(region_) / tiles_;
    fuller_tiles_ = geometry_.pixels(region_) % tiles_;
    window_ = geometry_.window(region_);
    const std::size_t pixel = tile * least_rows_ + std::min(tile, fuller_tiles_);
    const std::size_t row = pixel / region_.columns.size();
    move_to({row / region_.rows.size(), region_.rows.begin + row % region_.rows.size(),
             region_.columns.begin + pixel % region_.columns.size()});
  }

  void move_to(const Pixel& pixel) {
    pixel_ = pixel;
    in_ = geometry_.in_address(region_, pixel);
    out_ = geometry_.out_address(pixel);
  }

  /// `pixels` may reach the end of the region's current row, but not go past it.
  void advance(std::size_t pixels) {
    in_ += pixels * geometry_.in_step();
    out_ += pixels * geometry_.out_step();
    pixel_.x += pixels;
    if (pixel_.x < region_.columns.end) return;
    const bool has_more_rows = pixel_.y + 1 < region_.rows.end;
    move_to({has_more_rows ? pixel_.image : pixel_.image + 1,
             has_more_rows ? pixel_.y + 1 : region_.rows.begin, region_.columns.begin});
  }

  const Geometry& geometry_;
  Region region_;
  jit::TapWindow window_{};
  std::size_t tile_ = 0;
  std::size_t tiles_ = 0;
  std::size_t least_rows_ = 0;
  std::size_t fuller_tiles_ = 0;
  Pixel pixel_{};
  std::uintptr_t in_ = 0;
  std::uintptr_t out_ = 0;
};

/// Each task walks over `regions` regions to find its start, which must stay a small part of it.
std::size_t task_count(const ref::ConvCall& call, Executor* executor, std::size_t regions = 0) {
  if (executor == nullptr) return 1;
  const std::size_t channels = call.shape.in_channels / call.options.groups;
  const std::size_t taps = std::min(call.shape.kernel.height, call.image.height) *
                           std::min(call.shape.kernel.width, call.image.width);
  // Local filters load a weight for every multiply-add, which makes each about four times as slow.
  const double cost = static_cast<double>(call.batch * call.output.height * call.output.width *
                                          call.shape.out_channels) *
                      static_cast<double>(taps * (channels + 2)) * (call.is_local ? 4 : 1);
  const double task_cost = std::max(kTilingTaskCost, kRegionCost * static_cast<double>(regions));
  return static_cast<std::size_t>(std::clamp(cost / task_cost, 1.0, kMaxTilingTasks));
}

void run_position(const FloatProduct& product, const ref::ConvCall& call, const Geometry& geometry,
                  std::size_t position) {
  const std::size_t y = position / call.output.width;
  const std::size_t x = position % call.output.width;
  const Region region = geometry.region_at(y, x);
  const std::size_t in_stride =
      call.image.height * call.image.width * call.shape.in_channels * sizeof(float);
  const std::size_t out_stride =
      call.output.height * call.output.width * call.shape.out_channels * sizeof(float);
  jit::TileTable table;  // NOLINT(*-member-init)
  table.window = geometry.window(region);
  for (std::size_t image = 0; image < call.batch;) {
    image +=
        set_strided_rows(table, {geometry.in_address(region, {image, y, x}), in_stride},
                         {geometry.out_address({image, y, x}), out_stride},
                         std::min(call.batch - image, FloatProduct::kMaxTiles * jit::kTileRows));
    product.run({&table, 1}, 0, product.panel_count(), position);
  }
}

}  // namespace

void run_shared_filters(const FloatProduct& product, const ref::ConvCall& call,
                        Executor* executor) {
  const Geometry geometry(call);
  const Geometry::Totals totals = geometry.totals();
  const std::size_t tiles = totals.tiles;
  const std::size_t blocks = ceil_div(tiles, FloatProduct::kMaxTiles);
  const std::size_t block_tiles = ceil_div(tiles, blocks);
  // A small image has few blocks of tiles, and its outputs are divided as well.
  const std::size_t tasks = task_count(call, executor, totals.regions);
  const std::size_t task_tiles = ceil_div(blocks, tasks) * block_tiles;
  const std::size_t panels = product.panel_count();
  const std::size_t parts = std::clamp<std::size_t>(tasks / blocks, 1, panels);
  parallel_for(executor, ceil_div(tiles, task_tiles) * parts, [&](std::size_t task) {
    const std::size_t first_panel = panels * (task % parts) / parts;
    const std::size_t end_panel = panels * (task % parts + 1) / parts;
    const std::size_t begin = task / parts * task_tiles;
    TileWalker walker(geometry, begin);
    std::array<jit::TileTable, FloatProduct::kMaxTiles> tables;  // NOLINT(*-member-init)
    for (std::size_t left = std::min(task_tiles, tiles - begin); left > 0;) {
      const auto upcoming = walker.upcoming(std::min(left, block_tiles));
      std::size_t count = 0;
      for (const std::size_t after = left - std::min(left, block_tiles); left > after; ++count) {
        left -= walker.next(tables[count], left - after);
      }
      product.run(std::span(tables).first(count), first_panel, end_panel, 0, upcoming);
    }
  });
}

// A tile's rows are one position in several images, so each filter is read from memory once.
void run_local_filters(const FloatProduct& product, const ref::ConvCall& call, Executor* executor) {
  const Geometry geometry(call);
  const std::size_t positions = call.output.height * call.output.width;
  parallel_ranges(executor, positions, ceil_div(positions, task_count(call, executor)),
                  [&](std::size_t begin, std::size_t end) {
                    for (std::size_t position = begin; position < end; ++position)
                      run_position(product, call, geometry, position);
                  });
}

}  // namespace quantjit
