// A part of <quantjit/compat/fbgemm.h>: what lies between its templates and the library. None of
// these names is public.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include <quantjit/compat/fbgemm/types.h>
#include <quantjit/export.h>

namespace quantjit::fbgemm::detail {

template <typename In, typename Index, typename Offset, typename Out, typename... RowMap>
using Generated = std::function<bool(std::int64_t, std::int64_t, std::int64_t, const In*,
                                     const Index*, const Offset*, const float*, Out*, RowMap...)>;

template <typename In, typename Index, typename Offset>
using GeneratedSparse = Generated<In, Index, Offset, float, const std::int32_t*>;

/// Each request fills one in and compares it, so it is small and has no padding.
struct Config {
  template <typename OutType>
  void set_output(bool is_bf16) {
    has_byte_output = std::is_same_v<OutType, std::uint8_t>;
    if constexpr (!std::is_same_v<OutType, std::uint8_t>) out_type = float_type<OutType>(is_bf16);
  }

  std::int64_t block_size = 0;
  std::int64_t output_stride = -1;
  std::int64_t input_stride = -1;
  int bit_rate = 8;  ///< Of an element of the table.
  int output_bit_rate = -1;
  int exponent_bits = 0;
  int exponent_bias = 0;
  FloatType out_type = FloatType::float32;
  IndexType index_type = IndexType::int32;
  IndexType offset_type = IndexType::int32;
  bool has_weight = false;
  bool normalize_by_lengths = false;
  bool prefetches = true;
  bool is_weight_positional = false;
  bool use_offsets = true;
  bool scale_bias_last = true;
  bool no_bag = false;
  bool is_bf16_in = false;
  bool is_n_bit = false;
  bool is_row_wise_sparse = false;
  bool is_float8 = false;
  bool has_byte_output = false;
};

struct Call {
  std::int64_t output_size;
  std::int64_t index_size;
  std::int64_t data_size;
  const void* input;
  const void* indices;
  const void* offsets_or_lengths;
  const float* weights;
  void* out;
  const std::int32_t* compressed_indices_table;
};

class Kernel;
/// The pointer owns nothing if the library keeps the kernel for good.
QUANTJIT_API std::shared_ptr<const Kernel> find_or_generate(const Config& config);
QUANTJIT_API bool run(const Kernel* kernel, const Call& call);

template <typename InType>
constexpr int bit_rate() {
  if constexpr (std::is_same_v<InType, std::uint8_t>) {
    return 8;
  } else {
    return static_cast<int>(8 * size_of(float_type<InType>()));
  }
}

/// Converts to either kernel signature.
template <typename Index, typename Offset, typename KernelPointer>
struct Caller {
  bool operator()(std::int64_t output_size, std::int64_t index_size, std::int64_t data_size,
                  const void* input, const Index* indices, const Offset* offsets_or_lengths,
                  const float* weights, void* out,
                  const std::int32_t* compressed_indices_table = nullptr) const {
    return run(std::to_address(kernel),
               {output_size, index_size, data_size, input, indices, offsets_or_lengths, weights,
                out, compressed_indices_table});
  }

  KernelPointer kernel;
};

// With a plain pointer the std::function allocates nothing, and threads share no reference count.
template <typename Function, typename Index, typename Offset>
Function make_function(Config& config) {
  config.index_type = quantjit::detail::type_of(static_cast<const Index*>(nullptr));
  config.offset_type = quantjit::detail::type_of(static_cast<const Offset*>(nullptr));
  std::shared_ptr<const Kernel> kernel = find_or_generate(config);
  if (kernel.use_count() == 0) return Caller<Index, Offset, const Kernel*>{kernel.get()};
  return Caller<Index, Offset, std::shared_ptr<const Kernel>>{std::move(kernel)};
}

}  // namespace quantjit::fbgemm::detail
