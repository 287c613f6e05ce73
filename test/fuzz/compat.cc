// The compatibility header. Its calls carry few sizes, so each buffer is as long as FBGEMM would
// need, and it is the parameters, indices and offsets that turn hostile.
#include <quantjit/compat/fbgemm.h>

#include "fuzz/harness.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

void expect_same_status(Play& play, const Status& status) {
  const std::string& text = status.message();
  play.expect_same({reinterpret_cast<const std::uint8_t*>(text.data()), text.size()});
}

/// Mostly from `low` to `high`, and otherwise a little outside.
int draw_parameter(Play& play, std::size_t low, std::size_t high) {
  return std::clamp(static_cast<int>(play.size(low, high)), -2, 2 * static_cast<int>(high) + 2);
}

std::size_t at_least_zero(std::int64_t size) {
  return static_cast<std::size_t>(std::max<std::int64_t>(size, 0));
}

const std::uint8_t* draw_bytes(Play& play, std::size_t count) {
  const std::vector<float> noise = play.values(count);
  const auto* first = reinterpret_cast<const std::uint8_t*>(noise.data());
  return play.input(std::vector(first, first + count));
}

struct FuzzedBags {
  FuzzedBags(Play& play, std::size_t rows, bool use_offsets) : count(play.between(0, 5)) {
    for (std::size_t bag = 0; bag < count; ++bag) {
      const std::size_t length = play.between(0, play.flip() ? 60 : 3);
      offsets.push_back(
          static_cast<std::int64_t>(play.or_hostile(use_offsets ? indices.size() : length)));
      for (std::size_t i = 0; i < length; ++i)
        indices.push_back(static_cast<std::int64_t>(i * 7 % rows));
    }
    if (use_offsets) offsets.push_back(static_cast<std::int64_t>(play.or_hostile(indices.size())));
    if (!indices.empty())
      indices[play.between(0, indices.size() - 1)] =
          static_cast<std::int64_t>(play.size(0, rows - 1));
  }

  std::size_t count;
  std::vector<std::int64_t> offsets;
  std::vector<std::int64_t> indices;
};

template <class Out>
void look_up(Play& play) {
  using Index = std::int64_t;
  const std::size_t kind = play.between(0, 2);
  const int dim = draw_parameter(play, 1, 200);
  const int in_stride = play.flip() ? dim + 8 : draw_parameter(play, 1, 250);
  const int out_stride = play.flip() ? -1 : draw_parameter(play, 1, 250);
  const std::array flags = {play.flip(), play.flip(), play.flip(), play.flip(),
                            play.flip(), play.flip(), play.flip()};
  const auto [weighted, mean, positional, use_offsets, is_last, no_bag, is_bf16] = flags;
  const std::array numbers = {draw_parameter(play, 2, 4), draw_parameter(play, 0, 7),
                              draw_parameter(play, 0, 253)};
  typename fbgemm::EmbeddingSpMDMKernelSignature<std::uint8_t, Index, Index, Out>::Type kernel;
  if (kind == 0) {
    kernel = fbgemm::GenerateEmbeddingSpMDMFP8WithStrides<Index, Index, Out>(
        dim, mean, positional, use_offsets, out_stride, in_stride, numbers[1], numbers[2], is_bf16);
  } else if (kind == 1) {
    kernel = fbgemm::GenerateEmbeddingSpMDMWithStrides<std::uint8_t, Index, Index, Out>(
        dim, weighted, mean, 16, positional, use_offsets, out_stride, in_stride, is_last, no_bag,
        is_bf16);
  } else {
    kernel = fbgemm::GenerateEmbeddingSpMDMNBitWithStrides<Index, Index, Out>(
        numbers[0], dim, weighted, mean, 16, positional, use_offsets, out_stride, in_stride,
        is_last, is_bf16, no_bag, numbers[1] - 1);
  }

  const std::size_t rows = play.between(1, 20);
  const FuzzedBags bags(play, rows, use_offsets);
  const std::size_t out_rows = kind != 0 && no_bag ? bags.indices.size() : bags.count;
  const std::size_t row_bytes = at_least_zero(in_stride == -1 ? dim + 8 : in_stride);
  const bool copies_narrow_rows = kind == 2 && sizeof(Out) == 1;
  const std::span out = play.writable<Out>(
      out_rows *
      (copies_narrow_rows ? row_bytes : at_least_zero(out_stride == -1 ? dim : out_stride)));
  const std::uint8_t* table = draw_bytes(play, rows * row_bytes);
  const float* weights = play.flip() ? play.input(play.values(bags.indices.size())) : nullptr;
  const Index* indices = play.input(bags.indices);
  if (!kernel(static_cast<Index>(out_rows), std::ssize(bags.indices), static_cast<Index>(rows),
              table, indices, play.input(bags.offsets), weights, out.data()))
    return expect_same_status(play, fbgemm::last_error());
  if constexpr (sizeof(Out) == 1) {
    play.expect_same(out);
  } else {
    play.expect_same(
        qj_floats{out.data(), out.size(),
                  static_cast<std::int32_t>(fbgemm::detail::float_type<Out>(is_bf16))});
  }
}

template <class Out>
void quantize_and_dequantize(Play& play) {
  const int bits = play.flip() ? 8 : draw_parameter(play, 2, 4);
  const int dim = draw_parameter(play, 1, 100);
  const std::size_t rows = play.between(0, 3);
  const int columns = bits == 8 ? dim + 8 : (dim * bits + 7) / 8 + 4;
  const std::span packed = play.writable<std::uint8_t>(rows * at_least_zero(columns));
  const float* weights = play.input(play.values(rows * at_least_zero(dim)));
  expect_same_status(play, bits == 8 ? fbgemm::FloatOrHalfToFused8BitRowwiseQuantizedSBFloatRef(
                                           weights, rows, dim, packed.data())
                                           .status
                                     : fbgemm::FloatOrHalfToFusedNBitRowwiseQuantizedSBHalfRef(
                                           bits, weights, rows, dim, packed.data())
                                           .status);
  play.expect_same(packed);
  const std::span out = play.writable<Out>(
      rows * at_least_zero(bits == 8 ? dim : (columns - 4) * 8 / std::max(bits, 1)));
  const bool is_last = play.flip();
  expect_same_status(play, bits == 8 ? fbgemm::Fused8BitRowwiseQuantizedSBFloatToFloatOrHalfRef(
                                           packed.data(), rows, columns, out.data(), is_last)
                                           .status
                                     : fbgemm::FusedNBitRowwiseQuantizedSBHalfToFloatOrHalfRef(
                                           bits, packed.data(), rows, columns, out.data(), is_last)
                                           .status);
  play.expect_same(qj_floats{out.data(), out.size(),
                             static_cast<std::int32_t>(fbgemm::detail::float_type<Out>())});
}

// The call has neither the size of the mapping nor that of the indices, so those two are kept true.
void remap(Play& play) {
  const std::size_t rows = play.between(1, 20);
  FuzzedBags bags(play, rows, true);
  for (std::int64_t& index : bags.indices)
    index = std::min(index, static_cast<std::int64_t>(rows) - 1);
  bags.offsets.back() = std::min(bags.offsets.back(), std::ssize(bags.indices));
  std::vector<std::int32_t> mapping(rows);
  for (std::int32_t& row : mapping) row = draw_parameter(play, 0, 3) - 1;
  const std::size_t count = bags.indices.size();
  const std::span offsets = play.writable<std::int64_t>(bags.offsets.size());
  const float* weights = play.flip() ? play.input(play.values(count)) : nullptr;
  const Status status =
      fbgemm::compressed_indices_remap(
          static_cast<std::int32_t>(offsets.size()), play.input(bags.indices), play.input(mapping),
          play.input(bags.offsets), weights, play.writable<std::int64_t>(count).data(),
          offsets.data(), play.writable<float>(count).data())
          .status;
  if (!std::is_sorted(offsets.begin(), offsets.end()) || offsets[0] != (status.ok() ? 0 : -1))
    std::abort();
}

}  // namespace

void run_script(Play& play) {
  const IsaVariable isa(static_cast<Isa>(play.isa() - QJ_ISA_REFERENCE));
  constexpr std::array kParts = {look_up<float>,
                                 look_up<std::uint16_t>,
                                 look_up<std::uint8_t>,
                                 quantize_and_dequantize<float>,
                                 quantize_and_dequantize<fbgemm::bfloat16>,
                                 remap};
  kParts[play.between(0, kParts.size() - 1)](play);
}

}  // namespace quantjit::test
