#include "support/search_case.h"

#include <cmath>
#include <limits>

#include "ref/top_k.h"
#include "top_k/engine.h"

namespace quantjit::test {
namespace {

/// The largest or the smallest value, mostly whichever adds to the score.
float extreme_for(Random& random, float query) {
  return (query > 0) != random.one_in(16) ? 1.0F : -1.0F;
}

/// The table's start, which a search visits first, has no best row. So rows that are met later tie
/// with the best so far, and win by their lower number.
float tied_level(std::size_t row, float place) {
  return place < 0.25F ? 0 : 0.37F * (static_cast<float>(row % 21) - 10);
}

/// Every format can represent the rows. Only int8 has the range for the wider strains.
std::vector<float> strained_rows(Random& random, const TableSpec& spec, Strain strain,
                                 std::span<const float> query) {
  const bool is_wide = spec.format == RowFormat::int8 && spec.layout == RowLayout::pytorch;
  const float shift = is_wide ? 3e5F : 100;
  const int top_exponent = is_wide ? 45 : 5;
  const std::size_t exponents = is_wide ? 100 : 12;
  std::vector<float> weights = random.gaussians(spec.rows * spec.dim);
  const std::vector<float> center = random.gaussians(spec.dim);
  for (std::size_t row = 0; row < spec.rows; ++row) {
    const int exponent = top_exponent - static_cast<int>(random.between(0, exponents));
    const float place = static_cast<float>(row) / static_cast<float>(spec.rows);
    for (std::size_t i = 0; i < spec.dim; ++i) {
      float& value = weights[row * spec.dim + i];
      if (strain == Strain::far_from_zero) value += shift;
      if (strain == Strain::many_decades) value = std::ldexp(value, exponent);
      if (strain == Strain::near_duplicates) value = center[i] + 1e-3F * value;
      if (strain == Strain::rising) value = 1e-3F * value + place * query[i];
      if (strain == Strain::extreme_codes) value = extreme_for(random, query[i]);
      if (strain == Strain::tied_levels) value = tied_level(row, place);
    }
  }
  return weights;
}

/// One large value makes the others round to zero, so that the integer product sees none of them.
void hide_from_rounding(std::span<float> query) {
  for (float& value : query) value = std::copysign(0.49F - 0.01F * std::abs(value), value) / 127;
  query[0] = 1;
}

}  // namespace

testing::AssertionResult same_results(const SearchResults& actual, const SearchResults& expected) {
  const auto [found, wanted] = std::ranges::mismatch(actual.rows, expected.rows);
  if (found != actual.rows.end()) {
    return testing::AssertionFailure() << "result " << found - actual.rows.begin() << " is row "
                                       << *found << ", not " << *wanted;
  }
  return same_bits(actual.scores, expected.scores);
}

SearchCase::SearchCase(Random& random, const TableSpec& table_spec, std::size_t queries_in_batch,
                       std::size_t results, Strain strain)
    : spec(table_spec),
      batch(queries_in_batch),
      k(results),
      edge(random.edge()),
      packed(must(packed_size(spec))),
      queries(random.gaussians(batch * spec.dim)) {
  if (strain == Strain::extreme_codes) hide_from_rounding(std::span(queries).first(spec.dim));
  must(quantize_rows(strained_rows(random, spec, strain, queries), spec, packed));
  for (std::size_t i = 0; strain == Strain::any_bits && i < 30 && !packed.empty(); ++i) {
    const std::size_t first = random.between(0, packed.size() - 1);
    for (std::size_t byte = first; byte < std::min(first + 2 * spec.dim, packed.size()); ++byte)
      packed[byte] = static_cast<std::uint8_t>(random.one_in(4) ? 0xff : random.bits());
  }
}

SearchCase SearchCase::draw(Random& random, std::size_t work) {
  TableSpec spec{.dim = random.one_in(2) ? 16 * random.between(1, 9)
                                         : random.between(1, random.one_in(6) ? 600 : 70),
                 .format = random.one_in(3) ? RowFormat::int8 : random.any<RowFormat>(),
                 .layout = random.any<RowLayout>()};
  if (spec.format == RowFormat::int8_inline) spec.dim += 31;
  if (random.one_in(3)) spec.row_stride = ref::geometry_of(spec).row_bytes + random.between(1, 9);
  const std::size_t batch = random.between(1, random.pick<std::size_t>({2, 12, 12, 70}));
  spec.rows = random.between(random.one_in(8) ? 0 : 500,
                             std::clamp<std::size_t>(work / (spec.dim * batch), 600, 20'000));
  SearchCase drawn(random, spec, batch,
                   random.between(1, random.pick<std::size_t>({3, 10, 10, 700})),
                   kStrains[random.between(0, kStrains.size() - 1)]);
  for (std::size_t query = 1; query < batch; ++query) {
    const float factor =
        random.one_in(5) ? random.pick({0.0F, 0x1p-140F, 0x1p-38F, 0x1p37F, 0x1p90F}) : 1;
    for (float& value : std::span(drawn.queries).subspan(query * spec.dim, spec.dim))
      value *= factor;
  }
  if (random.one_in(2)) {
    drawn.draw_masks(random, random.one_in(2), random.pick({0.002, 0.05, 0.5, 0.97}),
                     random.pick<std::size_t>({1, 150}));
  }
  if (random.one_in(2)) drawn.draw_exclusions(random);
  return drawn;
}

// The spare bits of a packed mask are random, and so are the values that stand for true.
void SearchCase::draw_masks(Random& random, bool per_query, double share, std::size_t run) {
  allow_format = random.any<MaskFormat>();
  const bool are_bits = allow_format == MaskFormat::bits;
  const std::size_t width = are_bits ? round_up(spec.rows, 8) : spec.rows;
  const std::size_t count = (per_query ? batch : 1) * width;
  allow.assign(are_bits ? count / 8 : count, 0);
  bool is_allowed = false;
  for (std::size_t i = 0; i < count; ++i) {
    if (i % run == 0) is_allowed = static_cast<double>(random.between(0, 9999)) < 1e4 * share;
    if (!is_allowed) continue;
    allow[are_bits ? i / 8 : i] |= static_cast<std::uint8_t>(1U << (are_bits ? i : i / 3) % 8);
  }
}

// Most entries are rows that would have been found.
void SearchCase::draw_exclusions(Random& random) {
  const SearchResults found = expected();
  const bool has_offsets = random.one_in(2);
  const std::size_t length = random.between(1, 12);
  std::vector<std::int64_t> offsets;
  for (std::size_t query = 0; query < batch; ++query) {
    offsets.push_back(static_cast<std::int64_t>(exclude.size()));
    for (std::size_t left = has_offsets ? random.between(0, length) : length; left != 0; --left)
      exclude.push_back(random.one_in(5) ? -1 : found.rows[query * k + random.between(0, k - 1)]);
  }
  if (random.one_in(2)) offsets.push_back(static_cast<std::int64_t>(exclude.size()));
  if (has_offsets) exclude_offsets = offsets;
}

bool SearchCase::may_find(std::size_t query, std::size_t row) const {
  const bool are_bits = allow_format == MaskFormat::bits;
  const std::size_t width = are_bits ? ceil_div(spec.rows, 8) : spec.rows;
  if (!allow.empty()) {
    const std::uint8_t* mask = allow.data() + (allow.size() == width ? 0 : query * width);
    if (are_bits ? (mask[row / 8] >> row % 8 & 1) == 0 : mask[row] == 0) return false;
  }
  const auto start_of = [&](std::size_t i) {
    if (exclude_offsets.empty()) return static_cast<std::int64_t>(exclude.size() / batch * i);
    return i < exclude_offsets.size() ? exclude_offsets[i] : std::ssize(exclude);
  };
  return std::count(exclude.begin() + start_of(query), exclude.begin() + start_of(query + 1),
                    static_cast<std::int64_t>(row)) == 0;
}

SearchResults SearchCase::expected() const {
  const ref::RowGeometry geometry = ref::geometry_of(spec);
  SearchResults results;
  for (std::size_t query = 0; query < batch; ++query) {
    const auto values = std::span(queries).subspan(query * spec.dim, spec.dim);
    const float sum = ref::query_sum(values);
    std::vector<std::pair<float, std::int64_t>> all;
    for (std::size_t row = 0; row < spec.rows; ++row) {
      if (!may_find(query, row)) continue;
      const float score = ref::row_score(geometry, &packed[row * geometry.stride], values, sum);
      if (!std::isnan(score)) all.emplace_back(score, row);
    }
    std::stable_sort(all.begin(), all.end(), [](auto a, auto b) { return a.first > b.first; });
    all.resize(k, {-std::numeric_limits<float>::infinity(), -1});
    for (const auto& [score, row] : all) {
      results.scores.push_back(score);
      results.rows.push_back(row);
    }
  }
  return results;
}

SearchResults SearchCase::run(Isa isa, Executor* executor, std::uint64_t* scored) const {
  const GuardedBuffer table = guarded_copy(packed, edge);
  const TopK plan = must(
      TopK::create(must(EmbeddingTable::from_packed(table.as<const std::uint8_t>(), spec)), {isa}));
  EXPECT_EQ(plan.isa(), isa);
  const GuardedBuffer masks = guarded_copy(allow, edge);
  const IndexType type = k % 2 == 0 ? IndexType::int32 : IndexType::int64;
  const GuardedBuffer lists = guarded_indices(exclude, type, edge);
  TopKRunOptions options{masks.as<const std::uint8_t>(), allow_format, lists.indices(type),
                         exclude_offsets, executor};
  const GuardedBuffer scratch(plan.scratch_size(batch, k, options), edge);
  options.scratch = scratch.as<std::byte>();
  SearchResults results{std::vector<float>(batch * k), std::vector<std::int64_t>(batch * k)};
  const std::uint64_t count = search_and_count(plan, guarded_copy(queries, edge).as<const float>(),
                                               batch, k, results.scores, results.rows, options);
  if (scored != nullptr) *scored = count;
  return results;
}

}  // namespace quantjit::test
