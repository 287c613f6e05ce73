#include <array>
#include <cmath>

#include <quantjit/embedding.h>
#include <quantjit/keyed_table.h>

#include "base/checks.h"
#include "ref/row_geometry.h"
#include "selftest/battery.h"

namespace quantjit::tool {
namespace {

struct TableKind {
  bool is_quantized() const { return ref::geometry_of({1, 1, format, layout}).quantized(); }

  const char* name;
  RowFormat format;
  RowLayout layout = RowLayout::pytorch;
};
constexpr std::array<TableKind, 12> kTableKinds = {{{"int8", RowFormat::int8},
                                                    {"int4", RowFormat::int4},
                                                    {"int2", RowFormat::int2},
                                                    {"tbe int8", RowFormat::int8, RowLayout::tbe},
                                                    {"tbe int4", RowFormat::int4, RowLayout::tbe},
                                                    {"tbe int2", RowFormat::int2, RowLayout::tbe},
                                                    {"float16", RowFormat::float16},
                                                    {"bfloat16", RowFormat::bfloat16},
                                                    {"float32", RowFormat::float32},
                                                    {"int8_inline", RowFormat::int8_inline},
                                                    {"float8_e4m3", RowFormat::float8_e4m3},
                                                    {"float8_e5m2", RowFormat::float8_e5m2}}};
static_assert(covers_all<RowFormat>(kTableKinds, &TableKind::format));
static_assert(covers_all<RowLayout>(kTableKinds, &TableKind::layout));
/// The case with many tables takes only this many kinds, so that appending one keeps its digest.
constexpr std::size_t kKindsInCollection = 9;

constexpr std::size_t kTableRows = 24;
/// Less than one vector, a whole number of vectors, and whole vectors followed by a part of one.
constexpr std::array<std::size_t, 3> kDims = {3, 64, 173};

/// Inline rows cannot be as narrow as the first, so they take their least dimension in its place.
std::array<std::size_t, 3> dims_of(const TableKind& kind) {
  if (kind.format != RowFormat::int8_inline) return kDims;
  return {32, kDims[1], kDims[2]};
}

EmbeddingTable make_table(Trial& trial, const TableKind& kind, std::size_t dim,
                          FloatType source = FloatType::float32,
                          RangeMethod range = RangeMethod::min_max) {
  std::vector<float> weights = trial.inputs.floats(kTableRows * dim);
  weights[0] = -0.0F;
  if (!kind.is_quantized()) {
    weights[1] = NAN;
    if (kind.format != RowFormat::float8_e4m3) weights[2] = -INFINITY;
  }
  return unwrap(EmbeddingTable::quantize(Tensor(weights, source).view(),
                                         {kTableRows, dim, kind.format, kind.layout},
                                         {range, trial.executor, trial.isa}));
}

void quantize_tables(Trial& trial, const TableKind& kind) {
  for (const std::size_t dim : dims_of(kind)) {
    for (const FloatType type : {FloatType::float32, FloatType::float16, FloatType::bfloat16}) {
      const EmbeddingTable table = make_table(trial, kind, dim, type);
      Tensor values(kTableRows * dim, type);
      unwrap(table.dequantize(values.view(), {trial.executor, trial.isa}));
      if (kind.is_quantized()) trial.digest.add_bytes(std::as_bytes(table.packed()));
      trial.digest.add(values.view());
    }
  }
  if (kind.format != RowFormat::int4 && kind.format != RowFormat::int2) return;
  const auto searched = make_table(trial, kind, 20, FloatType::float32, RangeMethod::min_error);
  trial.digest.add_bytes(std::as_bytes(searched.packed()));
}

template <class Index>
std::vector<Index> draw_indices(Trial& trial, std::size_t count, std::size_t end) {
  std::vector<Index> indices(count);
  for (Index& index : indices) index = static_cast<Index>(trial.inputs.below(end));
  return indices;
}

template <class Plan>
void run_lookups(Trial& trial, const Plan& plan, const Lookups& lookups, FloatSpan out) {
  std::optional<DeviceStatus> status;
  if (!trial.device.is_cpu()) status = unwrap(DeviceStatus::create(trial.device));
  cuda::Staging& staged = trial.staged;
  trial.finish(plan.run({staged(lookups.indices), staged(lookups.offsets), staged(lookups.weights)},
                        staged(out),
                        {.executor = trial.executor, .status = status ? &*status : nullptr}));
  if (status) unwrap(status->collect(nullptr));
  trial.digest.add(out);
}

void pool(Trial& trial, const EmbeddingTable& table, EmbeddingBagOptions options, bool weighted) {
  // The longest bags cross the points where partial sums are merged.
  const std::vector<std::int32_t> lengths = {1, 0, 2, 7, table.spec().dim < kDims[1] ? 530 : 70};
  const std::size_t count = 10 + static_cast<std::size_t>(lengths.back());
  const auto indices = draw_indices<std::int64_t>(trial, count, kTableRows);
  const std::vector<float> weights = trial.inputs.floats(weighted ? count : 0);
  const bool has_bags = options.mode != Pooling::none;
  options.offsets = OffsetFormat::lengths;
  Tensor out((has_bags ? lengths.size() : count) * table.spec().dim, options.output.type);
  const EmbeddingBag bag = trial.plan(EmbeddingBag::create(table, trial.placed(options)));
  run_lookups(trial, bag, {indices, has_bags ? lengths : IndexSpan(), weights}, out.view());
}

void look_up(Trial& trial, const TableKind& kind, const OutputFormat& output) {
  const auto dims = dims_of(kind);
  const std::array tables = {make_table(trial, kind, dims[0]), make_table(trial, kind, dims[1]),
                             make_table(trial, kind, dims[2])};
  for (const EmbeddingTable& table : tables) pool(trial, table, {.output = output}, false);
  pool(trial, tables[1], {.output = output}, true);
  pool(trial, tables[2], {.mode = Pooling::mean, .output = output, .padding_idx = 5}, false);
  pool(trial, tables[1], {.mode = Pooling::max, .output = output}, false);
  pool(trial, tables[0], {.mode = Pooling::none, .output = output}, false);
}

/// This case is large enough to be shared among threads.
void look_up_in_many_tables(Trial& trial) {
  constexpr std::size_t kBatch = 32;
  constexpr std::int64_t kLength = 24;
  std::vector<std::int32_t> row_map = draw_indices<std::int32_t>(trial, kTableRows, kTableRows);
  row_map[3] = -1;
  std::vector<EmbeddingBag> bags;
  for (const TableKind& kind : std::span(kTableKinds).first(kKindsInCollection)) {
    const EmbeddingBagOptions options{.offsets = OffsetFormat::lengths,
                                      .weights = WeightFormat::positional,
                                      .row_map = row_map,
                                      .on_bad_index = OnBadIndex::skip};
    bags.push_back(
        trial.plan(EmbeddingBag::create(make_table(trial, kind, 136), trial.placed(options))));
  }
  const auto tables = unwrap(EmbeddingBagCollection::create(bags));
  const std::vector<std::int64_t> lengths(bags.size() * kBatch, kLength);
  const auto indices = draw_indices<std::int32_t>(trial, lengths.size() * kLength, kTableRows + 1);
  std::vector<float> out(kBatch * tables.dim());
  run_lookups(trial, tables, {indices, lengths, trial.inputs.floats(kLength)}, out);
}

void look_up_raw_ids_in_live_rows(Trial& trial) {
  constexpr std::size_t kUpdated = 5;
  for (const TableKind& kind : std::span(kTableKinds).first(kKindsInCollection)) {
    const LiveTable live = unwrap(LiveTable::create(make_table(trial, kind, kDims[2])));
    // The ids are odd multiples of a large number, so they use all 64 bits.
    std::vector<std::int64_t> ids = draw_indices<std::int64_t>(trial, 600, 1 << 30);
    for (std::int64_t& id : ids)
      id = static_cast<std::int64_t>(static_cast<std::uint64_t>(2 * id + 1) * 0x9e3779b97f4a7c15);
    unwrap(live.update(std::span(ids).first(kUpdated), trial.inputs.floats(kUpdated * kDims[2]),
                       {.id_mapping = IdMapping::modulo, .isa = trial.isa}));
    const EmbeddingTable rows = trial.device.is_cpu() ? live.table() : unwrap(live.table().clone());
    const EmbeddingBag bag = trial.plan(
        EmbeddingBag::create(rows, trial.placed(EmbeddingBagOptions{.ids = IdMapping::modulo})));
    std::vector<float> out(3 * kDims[2]);
    run_lookups(trial, bag, {ids, std::array{0, 1, 20}}, out);
  }
}

void look_up_signed_ids(Trial& trial) {
  std::vector<std::int64_t> ids = draw_indices<std::int64_t>(trial, 600, 1 << 30);
  for (std::int64_t& id : ids) id = (id - (1 << 29)) * 0x1234'5679;
  const EmbeddingBag bag = trial.plan(
      EmbeddingBag::create(make_table(trial, kTableKinds[0], kDims[2]),
                           trial.placed(EmbeddingBagOptions{.ids = IdMapping::signed_modulo})));
  std::vector<float> out(3 * kDims[2]);
  run_lookups(trial, bag, {ids, std::array{0, 1, 20}}, out);
}

/// A GPU has no keyed tables, so there the same rows are looked up by their numbers.
void look_up_keys(Trial& trial) {
  const EmbeddingTable rows = make_table(trial, kTableKinds[0], kDims[2]);
  const auto key_of = [](std::int64_t row) { return (row - 9) * 0x1234'5678'9abc; };
  std::vector<std::int64_t> keys(rows.spec().rows);
  for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = key_of(static_cast<std::int64_t>(i));
  std::vector<std::int64_t> ids = draw_indices<std::int64_t>(trial, 600, keys.size());
  if (trial.device.is_cpu()) std::ranges::transform(ids, ids.begin(), key_of);
  const EmbeddingBag bag = trial.plan(EmbeddingBag::create(
      trial.device.is_cpu() ? unwrap(KeyedTable::create({keys, rows})).table() : rows,
      trial.placed(EmbeddingBagOptions())));
  std::vector<float> out(3 * kDims[2]);
  run_lookups(trial, bag, {ids, std::array{0, 1, 20}}, out);
}

}  // namespace

void add_embedding_cases(std::vector<Case>& cases) {
  for (const TableKind& kind : kTableKinds) {
    cases.push_back({concat("table ", kind.name), [&](Trial& t) { quantize_tables(t, kind); }});
    for (const NamedOutput& output : output_formats()) {
      cases.push_back({concat("lookup ", kind.name, " to ", output.name),
                       [&](Trial& trial) { look_up(trial, kind, output.format); }});
    }
  }
  cases.push_back({"lookup in many tables", look_up_in_many_tables});
  cases.push_back({"lookup of raw ids in live rows", look_up_raw_ids_in_live_rows});
  cases.push_back({"lookup of signed ids", look_up_signed_ids});
  cases.push_back({"lookup of keys", look_up_keys});
}

}  // namespace quantjit::tool
