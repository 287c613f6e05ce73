#include <array>

#include "fuzz/harness.h"
#include "support/embedding_case.h"

namespace quantjit::test {
namespace {

using Table = Owned<qj_table, qj_table_free>;
using Bag = Owned<qj_embedding_bag, qj_embedding_bag_free>;

qj_table_spec draw_spec(Play& play) {
  qj_table_spec spec{sizeof(spec),
                     play.size(0, 20),
                     play.size(1, 300),
                     0,
                     play.choice<RowFormat>(),
                     play.choice<RowLayout>()};
  if (play.flip()) spec.row_stride = play.or_hostile(4 * spec.dim + 8 + play.between(0, 70));
  return spec;
}

/// Fills the table either by quantizing weights or with arbitrary bits.
bool make_table(Play& play, const qj_table_spec& spec, Table& table) {
  std::size_t size = 0;
  if (!play.ok(qj_packed_size(&spec, &size, play.error()))) return false;
  const auto packed =
      play.writable<std::uint8_t>(std::min<std::size_t>(play.or_hostile(size), 1 << 16));
  const qj_quantize_options options{sizeof(options), play.run_options(0).executor,
                                    spec.dim < 20 ? play.choice<RangeMethod>() : 0, play.isa()};
  if (play.flip()) {
    const std::vector<float> noise = play.values(packed.size());
    std::copy_n(reinterpret_cast<const std::uint8_t*>(noise.data()), packed.size(), packed.data());
  } else if (!play.ok(qj_quantize_rows(play.floats(spec.rows * spec.dim, play.choice<FloatType>()),
                                       &spec, packed.data(), packed.size(), &options,
                                       play.error()))) {
    return false;
  }
  // Float rows may hold NaNs, whose payloads differ between CPUs.
  if (is_quantized(RowFormat{spec.format})) play.expect_same(packed);
  if (!play.ok(
          qj_table_from_packed(packed.data(), packed.size(), &spec, &table.handle, play.error())))
    return false;
  const qj_floats out = play.output(spec.rows * spec.dim, play.choice<FloatType>());
  if (play.ok(qj_table_dequantize(table.handle, out, &options, play.error())))
    play.expect_same(out);
  return true;
}

std::vector<std::int64_t> draw_rows(Play& play, std::size_t count, std::size_t rows) {
  std::vector<std::int64_t> indices(count);
  const std::size_t step = play.between(0, 255);
  for (std::size_t i = 0; i < count; ++i)
    indices[i] = static_cast<std::int64_t>(i * step % std::max<std::size_t>(rows, 1));
  for (std::size_t i = play.between(0, 3); i > 0 && count != 0; --i) {
    const std::size_t index = play.size(0, rows + 1) - 1;
    indices[play.between(0, count - 1)] = static_cast<std::int64_t>(index);
  }
  return indices;
}

/// A refused update must leave the table fit to serve.
bool make_live(Play& play, const Table& table, const qj_table_spec& spec, Table& live) {
  if (!play.ok(qj_live_table_create(table.handle, &live.handle, play.error()))) return false;
  const std::size_t count = play.between(0, 5);
  const qj_update_options options{sizeof(options), nullptr, play.choice<IdMapping>(), 0,
                                  play.isa(),      0};
  const qj_indices ids = play.indices(draw_rows(play, count, spec.rows));
  play.ok(qj_live_table_update(
      live.handle, ids,
      play.floats(count * std::min<std::size_t>(spec.dim, 300), play.choice<FloatType>()), &options,
      play.error()));
  return true;
}

bool make_bag(Play& play, qj_embedding_bag_options options, std::size_t rows, Bag& bag) {
  Table table;
  qj_table_spec spec = draw_spec(play);
  if (play.flip()) spec.rows = rows;
  if (!make_table(play, spec, table)) return false;
  const auto padding_idx = static_cast<std::int64_t>(play.size(0, 2 * rows) - rows);
  if (play.flip()) options.padding_idx = &padding_idx;
  if (play.flip()) {
    const std::vector<std::int64_t> map = draw_rows(play, rows, spec.rows);
    options.row_map = play.input(std::vector<std::int32_t>(map.begin(), map.end()));
    options.row_map_size = map.size();
  }
  options.pruning = play.choice<Pruning>();
  options.on_bad_index = play.choice<OnBadIndex>();
  options.ids = play.choice<IdMapping>();
  Table live;
  if (play.flip() && !make_live(play, table, spec, live)) return false;
  if (!play.ok(qj_embedding_bag_create(live.handle != nullptr ? live.handle : table.handle,
                                       &options, &bag.handle, play.error())))
    return false;
  play.expect_isa(qj_embedding_bag_isa(bag.handle));
  return true;
}

qj_lookups draw_lookups(Play& play, const qj_embedding_bag_options& options, std::size_t bags,
                        std::size_t rows) {
  std::vector<std::int64_t> offsets;
  std::size_t count = 0;
  for (std::size_t i = 0; i < bags; ++i) {
    const std::size_t length = play.between(0, play.flip() ? 600 : 9);
    offsets.push_back(static_cast<std::int64_t>(
        play.or_hostile(options.offsets == QJ_OFFSETS_LENGTHS ? length : count)));
    count += length;
  }
  if (options.offsets == QJ_OFFSETS_STARTS_AND_END)
    offsets.push_back(static_cast<std::int64_t>(play.or_hostile(count)));
  if (options.mode == QJ_POOL_NONE) offsets.resize(play.or_hostile(0) % 2);
  if (options.mode == QJ_POOL_NONE) count = bags;
  const std::span<const float> weights = play.floats(play.flip() ? count : 0);
  return {play.indices(draw_rows(play, count, rows)), play.indices(offsets), weights.data(),
          weights.size()};
}

}  // namespace

void run_script(Play& play) {
  qj_embedding_bag_options options{};
  options.struct_size = sizeof(options);
  options.mode = play.choice<Pooling>();
  options.offsets = play.choice<OffsetFormat>();
  options.weights = play.choice<WeightFormat>();
  options.isa = play.isa();
  options.output = play.output_format();
  const std::size_t rows = play.between(1, 20);
  const std::size_t tables = play.between(1, 3);
  std::array<Bag, 3> bags;
  for (std::size_t i = 0; i < tables; ++i) {
    if (!make_bag(play, options, rows, bags[i])) return;
  }
  const std::array handles = {bags[0].handle, bags[1].handle, bags[2].handle};
  Owned<qj_collection, qj_collection_free> all;
  if (tables > 1 &&
      !play.ok(qj_collection_create(handles.data(), tables, &all.handle, play.error())))
    return;

  const std::size_t batch = play.between(0, 6);
  const std::size_t dim =
      tables > 1 ? qj_collection_dim(all.handle) : qj_embedding_bag_dim(handles[0]);
  const qj_lookups lookups = draw_lookups(play, options, batch * tables, rows);
  std::array<std::size_t, 1> skipped{};
  qj_run_options run = play.run_options(0);
  run.out_stride = play.flip() ? play.or_hostile(dim + play.between(0, 9)) : 0;
  run.skipped = skipped.data();
  const qj_floats out = play.output(
      batch == 0 ? 0 : (batch - 1) * std::max(run.out_stride, dim) + dim, options.output.type);
  if (!play.ok(tables > 1 ? qj_collection_run(all.handle, &lookups, out, &run, play.error())
                          : qj_embedding_bag_run(handles[0], &lookups, out, &run, play.error()))) {
    return;
  }
  play.expect_same(out);
  play.expect_same(std::array{static_cast<double>(skipped[0])});
}

}  // namespace quantjit::test
