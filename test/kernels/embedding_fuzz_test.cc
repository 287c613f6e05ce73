// Every kernel against the reference, and the reference against float64.
#include <algorithm>
#include <limits>
#include <numeric>

#include "support/embedding_case.h"
#include "support/expect.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

QUANTJIT_PER_ISA(EmbeddingFuzz, tested_base_isas());
QUANTJIT_PER_ISA(EmbeddingKernels, generated_only(tested_base_isas()));

void expect_equals_reference(const EmbeddingCase& request, Isa isa, Edge edge,
                             Executor* executor = nullptr) {
  const auto expected = request.run(Isa::reference, edge);
  const auto actual = request.run(isa, edge, executor);
  must(expected.status);
  must(actual.status);
  // The gaps between output rows are compared too: the reference leaves their canaries alone.
  const FloatType type = request.options.output.type;
  EXPECT_TRUE(same_bits(actual.out.floats(type), expected.out.floats(type)));
  EXPECT_EQ(actual.skipped, expected.skipped);
}

TEST_P(EmbeddingKernels, EqualsTheReference) {
  for_each_seed(1500, [&](Random& random) {
    const std::size_t dim = draw_dim(random);
    const EmbeddingCase request(random, dim, random.one_in(3));
    expect_equals_reference(request, GetParam(), random.edge());
  });
}

TEST_P(EmbeddingFuzz, IsCloseToFloat64) {
  for_each_seed(300, [&](Random& random) {
    EmbeddingCase request(random, draw_dim(random) + 8, false);
    request.options.output = {};
    request.out_gap = 0;
    const auto outcome = request.run(GetParam(), Edge::back);
    must(outcome.status);
    const std::vector<float> actual = to_floats(outcome.out.floats(FloatType::float32));
    const std::vector<double> exact = request.exact();
    if (std::ranges::all_of(exact, [](double value) { return value == 0; })) {
      EXPECT_EQ(actual, std::vector<float>(exact.size()));
    } else {
      EXPECT_LT(relative_error(actual, exact), 2e-5);
    }
  });
}

/// Sets the top exponent bits of each scale and bias to 01111, so that neither hides the other.
void keep_inline_terms_moderate(std::span<std::uint8_t> table, std::size_t dim) {
  for (std::size_t row = 0; row < table.size(); row += dim) {
    for (const std::size_t term : {row, row + 16}) {
      for (std::size_t bit = 10; bit < 14; ++bit) table[term + bit] |= 1;
      table[term + 14] &= 0xfe;
    }
  }
}

void expect_every_tail_equals_reference(RowFormat format, RowLayout layout, FloatType output,
                                        Isa isa) {
  Random random(1);
  for (std::size_t dim = least_dim(format); dim <= least_dim(format) + 32; ++dim) {
    SCOPED_TRACE(testing::Message()
                 << spelling(layout) << ' ' << spelling(format) << ", dimension " << dim);
    EmbeddingCase request(random, 1, false);
    request.spec = {.rows = 2, .dim = dim, .format = format, .layout = layout};
    request.options = {.output = {output}};
    request.row_map.clear();
    request.table.resize(must(packed_size(request.spec)));
    // Clearing an exponent bit in every byte keeps all floats finite.
    for (std::uint8_t& byte : request.table) byte = random.bits() & 0xbf;
    if (format == RowFormat::int8_inline) keep_inline_terms_moderate(request.table, dim);
    request.draw_bags(random, 3, 4);
    expect_equals_reference(request, isa, Edge::back);
  }
}

TEST_P(EmbeddingKernels, HandlesEveryTailOfEveryFormat) {
  constexpr auto kOutputs = enumerators<FloatType>();
  std::size_t turn = 0;
  for (const RowLayout layout : enumerators<RowLayout>()) {
    for (const RowFormat format : enumerators<RowFormat>()) {
      if (layout != RowLayout::pytorch && !is_quantized(format)) continue;  // The same rows again.
      expect_every_tail_equals_reference(format, layout, kOutputs[turn++ % kOutputs.size()],
                                         GetParam());
    }
  }
}

// Small dimensions cannot be inline, so the random cases above draw the format less often.
TEST_P(EmbeddingKernels, HandlesInlineRowsOfEveryWidth) {
  Random random(2);
  for (std::size_t dim = 32; dim <= 300; ++dim) {
    SCOPED_TRACE(testing::Message() << "dimension " << dim);
    EmbeddingCase request(random, dim, false);
    request.spec.format = RowFormat::int8_inline;
    request.options.padding_idx.reset();
    request.row_map.clear();
    request.draw_table(random, random.one_in(3));
    request.draw_bags(random, 6, random.pick<std::size_t>({1, 3, 20}));
    expect_equals_reference(request, GetParam(), random.edge());
  }
}

TEST_P(EmbeddingKernels, HandlesVeryWideRows) {
  for_each_seed(12, [&](Random& random) {
    EmbeddingCase request(random, random.pick<std::size_t>({4099, 16'384, 20'001}), false);
    request.draw_bags(random, 2, 5);
    expect_equals_reference(request, GetParam(), random.edge());
  });
}

TEST_P(EmbeddingFuzz, GivesTheSameBitsWhenSplit) {
  BackwardsExecutor executor;
  for_each_seed(10, [&](Random& random) {
    EmbeddingCase request(random, random.between(8, 24), false);
    request.draw_bags(random, 700, 50);
    expect_equals_reference(request, GetParam(), random.edge(), &executor);
  });
  EXPECT_GT(executor.tasks, 1U);
}

TEST_P(EmbeddingFuzz, CountsSkippedIndices) {
  for_each_seed(50, [&](Random& random) {
    EmbeddingCase request(random, draw_dim(random), false);
    request.options.on_bad_index = OnBadIndex::skip;
    request.draw_bags(random, 5, 20);
    const auto bad = std::ranges::count_if(request.indices, [&](std::int64_t index) {
      const bool pruned = index == -1 && request.options.pruning == Pruning::minus_one;
      return !pruned && static_cast<std::size_t>(index) >= request.index_limit();
    });
    EXPECT_EQ(request.run(GetParam(), Edge::back).skipped, static_cast<std::size_t>(bad));
  });
}

TEST_P(EmbeddingFuzz, NamesABadIndexAnywhere) {
  for_each_seed(300, [&](Random& random) {
    EmbeddingCase request(random, draw_dim(random), false);
    request.options.on_bad_index = OnBadIndex::fail;
    const std::size_t bags = random.between(1, 40);
    request.draw_bags(random, bags, request.spec.dim < 100 ? 30 : 3);
    if (request.indices.empty()) return;
    auto bad = random.pick<std::int64_t>({static_cast<std::int64_t>(request.index_limit()), -2,
                                          std::numeric_limits<std::int32_t>::max(),
                                          std::numeric_limits<std::int32_t>::min()});
    if (request.index_type == IndexType::int64 && random.one_in(2)) {
      bad = random.pick({std::int64_t{1} << 32, std::numeric_limits<std::int64_t>::min()});
    }
    const std::size_t position = random.between(0, request.indices.size() - 1);
    request.indices[position] = bad;

    std::size_t bag = 0;
    for (std::size_t end = request.lengths[0]; end <= position;) end += request.lengths[++bag];
    const std::string where = request.options.mode == Pooling::none
                                  ? "lookup " + std::to_string(position)
                                  : "bag " + std::to_string(bag);
    EXPECT_TRUE(fails_with(request.run(GetParam(), random.edge()).status,
                           where + ": index " + std::to_string(bad), StatusCode::bad_index));
  });
}

bool offsets_are_sound(const EmbeddingCase& request) {
  const std::int64_t count = std::ssize(request.indices);
  std::vector<std::int64_t> bounds = request.offsets;
  if (std::ranges::any_of(bounds, [&](std::int64_t x) { return x < 0 || x > count; })) return false;
  if (request.options.offsets == OffsetFormat::lengths) {
    return std::accumulate(bounds.begin(), bounds.end(), std::int64_t{0}) == count;
  }
  if (request.options.offsets == OffsetFormat::starts) bounds.push_back(count);
  return bounds.front() == 0 && bounds.back() == count && std::ranges::is_sorted(bounds);
}

TEST_P(EmbeddingFuzz, RefusesExactlyTheBadOffsets) {
  BackwardsExecutor executor;
  for_each_seed(300, [&](Random& random) {
    EmbeddingCase request(random, random.between(1, 40), false);
    if (request.options.mode == Pooling::none) request.options.mode = Pooling::sum;
    request.options.weights = WeightFormat::per_lookup;
    request.draw_bags(random, random.one_in(20) ? 1000 : random.between(1, 12), 20);
    for (std::size_t changes = random.between(1, 2); changes > 0; --changes) {
      std::int64_t& offset = request.offsets[random.between(0, request.offsets.size() - 1)];
      const std::int64_t far = std::int64_t{1}
                               << (request.offset_type == IndexType::int64 ? 61 : 29);
      offset += random.pick<std::int64_t>({1, -1, 7, -7, 100'000, far, -far});
    }
    const Status status = request.run(GetParam(), random.edge(), &executor).status;
    EXPECT_EQ(status.code(),
              offsets_are_sound(request) ? StatusCode::ok : StatusCode::invalid_argument);
    EXPECT_EQ(status.message().find("changed"), std::string::npos) << status.message();
  });
}

}  // namespace
}  // namespace quantjit::test
