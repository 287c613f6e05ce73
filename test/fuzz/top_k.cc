#include "fuzz/harness.h"

namespace quantjit::test {
namespace {

/// Its rows are quantized weights, or arbitrary bits.
bool make_searched_table(Play& play, const qj_table_spec& spec, qj_table** table) {
  std::size_t size = 0;
  if (!play.ok(qj_packed_size(&spec, &size, play.error())) || size > 1 << 16) return false;
  const auto packed = play.writable<std::uint8_t>(size);
  if (play.flip()) {
    const std::vector<float> noise = play.values(size);
    std::copy_n(reinterpret_cast<const std::uint8_t*>(noise.data()), size, packed.data());
  } else if (!play.ok(qj_quantize_rows(play.floats(spec.rows * spec.dim, QJ_FLOAT32), &spec,
                                       packed.data(), size, nullptr, play.error()))) {
    return false;
  }
  return play.ok(qj_table_from_packed(packed.data(), size, &spec, table, play.error()));
}

void draw_filters(Play& play, std::size_t rows, qj_search& search) {
  const std::size_t batch = std::min<std::size_t>(search.batch, 20);
  if (play.flip()) {
    search.allow_format = play.choice<MaskFormat>();
    const std::size_t mask = search.allow_format == QJ_MASK_BITS ? (rows + 7) / 8 : rows;
    std::vector<std::uint8_t> allow(play.or_hostile(mask * (play.flip() ? batch : 1)) % (1 << 16));
    const std::size_t step = play.between(0, 255);
    for (std::size_t i = 0; i < allow.size(); ++i)
      allow[i] = static_cast<std::uint8_t>(i * step % 3 == 0 ? 0 : i * step);
    search.allow = play.input(allow);
    search.allow_size = allow.size();
  }
  const std::size_t length = play.between(0, 2);
  std::vector<std::int64_t> exclude(batch * length);
  for (std::int64_t& row : exclude) row = static_cast<std::int64_t>(play.size(0, rows) - 1);
  search.exclude = play.indices(exclude);
  std::vector<std::int64_t> offsets(play.flip() ? batch + play.between(0, 1) : 0);
  for (std::size_t i = 0; i < offsets.size(); ++i)
    offsets[i] = static_cast<std::int64_t>(play.or_hostile(i * length));
  search.exclude_offsets = play.indices(offsets);
}

}  // namespace

void run_script(Play& play) {
  const qj_table_spec spec{sizeof(spec),
                           play.size(0, 1200),
                           play.size(1, 40),
                           0,
                           play.choice<RowFormat>(),
                           play.choice<RowLayout>()};
  Owned<qj_table, qj_table_free> table;
  if (!make_searched_table(play, spec, &table.handle)) return;
  const qj_top_k_options options{sizeof(options), play.isa(), 0, {}};
  Owned<qj_top_k, qj_top_k_free> plan;
  if (!play.ok(qj_top_k_create(table.handle, &options, &plan.handle, play.error()))) return;
  play.expect_isa(qj_top_k_isa(plan.handle));

  qj_search search{};
  search.struct_size = sizeof(search);
  search.batch = play.size(0, 9);
  search.k = play.size(0, 12);
  search.queries = play.floats(search.batch * spec.dim, play.choice<FloatType>());
  draw_filters(play, spec.rows, search);
  const qj_floats scores = play.output(search.batch * search.k, QJ_FLOAT32);
  const auto rows = play.writable<std::int64_t>(scores.size);
  // The size of the scratch memory depends on the instruction set, and so would an error about it.
  qj_run_options run = play.run_options(0);
  run.scratch_size = 0;
  if (!play.ok(qj_top_k_run(plan.handle, &search, static_cast<float*>(scores.data), rows.data(),
                            scores.size, &run, play.error())))
    return;
  play.expect_same(scores);
  play.expect_same({reinterpret_cast<const std::uint8_t*>(rows.data()), rows.size_bytes()});
}

}  // namespace quantjit::test
