// The compatibility header against the real FBGEMM's AVX2 kernels, bit for bit.
#include <fbgemm/FbgemmEmbedding.h>
#include <fbgemm/Utils.h>

#include <quantjit/compat/fbgemm.h>

#include "support/embedding_case.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

namespace ours = quantjit::fbgemm;
namespace theirs = ::fbgemm;

QUANTJIT_PER_ISA(FbgemmLookup, tested_base_isas());

/// The unit in which FBGEMM counts a table's stride.
std::size_t element_size(RowFormat format) {
  if (is_quantized(format)) return 1;
  return format == RowFormat::float32 ? 4 : 2;
}

/// A case within what FBGEMM's interface can express.
struct Request : EmbeddingCase {
  Request(Random& random, RowFormat format, bool sparse)
      : EmbeddingCase(random, draw_dim(random), false),
        bits(format == RowFormat::int4 ? 4 : 2),
        prefetch(random.pick({0, 16})),
        first_offset(random.pick({0, 0, 5})) {
    spec.format = format;
    if (format == RowFormat::int4 || format == RowFormat::int2) spec.dim = (spec.dim + 3) / 4 * 4;
    if (sparse || !is_quantized(format)) spec.layout = RowLayout::pytorch;
    const std::size_t element = element_size(format);
    do draw_table(random, false);
    while (spec.row_stride % element != 0 || (sparse && spec.row_stride != 0));
    in_stride = spec.row_stride == 0 ? -1 : static_cast<std::int64_t>(spec.row_stride / element);
    table.resize(table.size() + 64);  // FBGEMM may read a little past a row.

    row_map.resize(sparse ? 40 : 0);
    for (auto& row : row_map) row = static_cast<std::int32_t>(random.between(0, spec.rows)) - 1;
    options = {.mode = random.pick({Pooling::sum, Pooling::mean}),
               .offsets = random.pick({OffsetFormat::starts_and_end, OffsetFormat::lengths}),
               .weights = random.any<WeightFormat>(),
               .pruning = spec.layout == RowLayout::tbe ? Pruning::minus_one : Pruning::none};
    draw_bags(random, random.between(0, 9), random.pick<std::size_t>({1, 5, 100}));
    weights.resize(weights.size() + 1);
    if (use_offsets()) {
      for (std::int64_t& offset : offsets) offset += first_offset;
    }
    if (sparse) out_gap = 0;
  }

  std::int64_t dim() const { return static_cast<std::int64_t>(spec.dim); }
  bool mean() const { return options.mode == Pooling::mean; }
  bool positional() const { return options.weights == WeightFormat::positional; }
  bool use_offsets() const { return options.offsets != OffsetFormat::lengths; }
  bool scale_bias_last() const { return spec.layout == RowLayout::pytorch; }
  std::int64_t out_stride() const { return static_cast<std::int64_t>(spec.dim + out_gap); }

  template <class In, class Index, class Offset, class Out, class Ours, class Theirs, class... Map>
  void expect_same(const Ours& our_kernel, const Theirs& their_kernel, Map... map) const {
    const std::vector<Index> typed_indices(indices.begin(), indices.end());
    const std::vector<Offset> typed_offsets(offsets.begin(), offsets.end());
    constexpr FloatType kType = sizeof(Out) == 4 ? FloatType::float32 : FloatType::float16;
    const GuardedBuffer actual(lengths.size() * (spec.dim + out_gap) * sizeof(Out), Edge::front);
    const GuardedBuffer expected(actual.as().size(), Edge::front);
    const auto run = [&](const auto& kernel, const GuardedBuffer& out) {
      EXPECT_TRUE(kernel(
          std::ssize(lengths), std::ssize(indices), static_cast<std::int64_t>(index_limit()),
          reinterpret_cast<const In*>(table.data()), typed_indices.data(), typed_offsets.data(),
          weighted ? weights.data() : nullptr, out.as<Out>().data(), map...))
          << ours::last_error().message();
    };
    run(our_kernel, actual);
    if (lengths.empty()) return;
    const bool generated =
        expected.is_first_touched_by_generated_code([&] { run(their_kernel, expected); });
    // FBGEMM generates no code for unpooled lookups, bf16 tables, or most float rows of one value.
    const bool is_one_float = spec.dim == 1 && !is_quantized(spec.format);
    if (!no_bag && spec.format != RowFormat::bfloat16 && !is_one_float) {
      EXPECT_TRUE(generated) << "FBGEMM's JIT did not run";
    }
    EXPECT_TRUE(same_bits(actual.floats(kType), expected.floats(kType)));
  }

  bool no_bag = false;
  int bits;
  int prefetch;
  int first_offset;
  std::int64_t in_stride;
};

template <class In, class Index, class Offset, class Out>
void compare_strided(const Request& r) {
  const auto make = [&](auto generate) {
    return generate(r.dim(), r.weighted, r.mean(), r.prefetch, r.positional(), r.use_offsets(),
                    r.out_stride(), r.in_stride, r.scale_bias_last(), false, false,
                    r.spec.format == RowFormat::bfloat16);
  };
  r.expect_same<In, Index, Offset, Out>(
      make(ours::GenerateEmbeddingSpMDMWithStrides<In, Index, Offset, Out>),
      make(theirs::GenerateEmbeddingSpMDMWithStrides<In, Index, Offset, Out>));
}

template <class Index, class Offset, class Out>
void compare_narrow(const Request& r) {
  const auto make = [&](auto generate) {
    return generate(r.bits, r.dim(), r.weighted, r.mean(), r.prefetch, r.positional(),
                    r.use_offsets(), r.out_stride(), r.in_stride, r.scale_bias_last(), false, false,
                    -1);
  };
  r.expect_same<std::uint8_t, Index, Offset, Out>(
      make(ours::GenerateEmbeddingSpMDMNBitWithStrides<Index, Offset, Out>),
      make(theirs::GenerateEmbeddingSpMDMNBitWithStrides<Index, Offset, Out>));
}

template <class Index, class Offset, class Out>
void compare_any_format(Random& random) {
  const auto format = random.any<RowFormat>();
  // FBGEMM has no inline rows, and its FP8 has a test of its own.
  if (format == RowFormat::int8_inline || is_float8(format)) return;
  const Request request(random, format, false);
  SCOPED_TRACE(spelling(format));
  switch (format) {
    case RowFormat::int8: return compare_strided<std::uint8_t, Index, Offset, Out>(request);
    case RowFormat::int4:
    case RowFormat::int2: return compare_narrow<Index, Offset, Out>(request);
    case RowFormat::float16:
    case RowFormat::bfloat16: return compare_strided<std::uint16_t, Index, Offset, Out>(request);
    case RowFormat::float32: return compare_strided<float, Index, Offset, Out>(request);
    case RowFormat::int8_inline:
    case RowFormat::float8_e4m3:
    case RowFormat::float8_e5m2: break;
  }
  FAIL() << "compare this format with FBGEMM's, or return early if FBGEMM lacks it";
}

template <class In>
void compare_sparse(const Request& r) {
  const auto make = [&](auto generate, auto... bits) {
    return generate(bits..., r.dim(), r.weighted, r.mean(), r.prefetch, r.positional(),
                    r.use_offsets());
  };
  if constexpr (sizeof(In) == 1) {
    if (r.spec.format != RowFormat::int8) {
      return r.expect_same<In, std::int64_t, int, float>(
          make(ours::GenerateEmbeddingSpMDMNBitRowWiseSparse<std::int64_t>, r.bits),
          make(theirs::GenerateEmbeddingSpMDMNBitRowWiseSparse<std::int64_t>, r.bits),
          r.row_map.data());
    }
  }
  r.expect_same<In, int, int, float>(make(ours::GenerateEmbeddingSpMDMRowWiseSparse<In, int>),
                                     make(theirs::GenerateEmbeddingSpMDMRowWiseSparse<In, int>),
                                     r.row_map.data());
}

[[nodiscard]] IsaVariable choose_kernels() {
  theirs::fbgemmInstructionSet();  // Makes it examine the CPU.
  theirs::fbgemmForceIsa(theirs::inst_set_t::avx2);
  EXPECT_EQ(theirs::fbgemmInstructionSet(), theirs::inst_set_t::avx2);
  return IsaVariable(PerIsa::GetParam());
}

TEST_P(FbgemmLookup, DenseKernelsGiveTheSameBits) {
  const IsaVariable isa = choose_kernels();
  for_each_seed(400, compare_any_format<std::int32_t, std::int32_t, float>);
  for_each_seed(400, compare_any_format<std::int64_t, std::int64_t, std::uint16_t>);
}

TEST_P(FbgemmLookup, RowWiseSparseKernelsGiveTheSameBits) {
  const IsaVariable isa = choose_kernels();
  for_each_seed(400, [](Random& random) {
    const RowFormat format = random.pick({RowFormat::int8, RowFormat::int4, RowFormat::int2,
                                          RowFormat::float16, RowFormat::float32});
    const Request request(random, format, true);
    if (is_quantized(format)) return compare_sparse<std::uint8_t>(request);
    if (format == RowFormat::float16) return compare_sparse<std::uint16_t>(request);
    compare_sparse<float>(request);
  });
}

TEST_P(FbgemmLookup, NoBagGivesTheSameBits) {
  const IsaVariable isa = choose_kernels();
  for_each_seed(100, [](Random& random) {
    Request r(random, RowFormat::int8, false);
    r.options = {.offsets = OffsetFormat::lengths};
    r.draw_bags(random, 3, 5);
    r.weights.resize(r.weights.size() + 1);
    r.lengths.assign(r.indices.size(), 1);
    r.no_bag = true;
    const auto make = [&](auto generate) {
      return generate(r.dim(), r.weighted, false, 16, false, false, r.out_stride(), r.in_stride,
                      r.scale_bias_last(), true, false, false);
    };
    r.expect_same<std::uint8_t, int, int, float>(
        make(ours::GenerateEmbeddingSpMDMWithStrides<std::uint8_t, int>),
        make(theirs::GenerateEmbeddingSpMDMWithStrides<std::uint8_t, int>));
  });
}

}  // namespace
}  // namespace quantjit::test
