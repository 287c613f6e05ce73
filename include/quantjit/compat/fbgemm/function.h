// A part of <quantjit/compat/fbgemm.h>: the type of a kernel. Released programs pass `bfloat16` and
// `uint16_t` for each other, which a plain std::function refuses. None of these names is public.
#pragma once

#include <cstdint>
#include <functional>
#include <type_traits>
#include <utility>

#include <quantjit/compat/fbgemm/types.h>

namespace quantjit::fbgemm::detail {

/// A pointer to `T`. If that is `uint16_t`, a pointer to `bfloat16` converts to it too.
template <typename T>
struct LenientPointer {
  using Bfloat16 = std::conditional_t<std::is_const_v<T>, const char16_t, char16_t>;

  LenientPointer(T* given) : values(given) {}

  // As a template, it leaves a null pointer to the constructor above.
  template <typename Given>
  requires(sizeof(T) == 2 && std::is_convertible_v<Given*, Bfloat16*>) LenientPointer(Given* given)
      : values(reinterpret_cast<T*>(given)) {}

  T* values;
};

template <typename In, typename Index, typename Offset, typename Out, typename... RowMap>
using PlainFunction =
    std::function<bool(std::int64_t, std::int64_t, std::int64_t, const In*, const Index*,
                       const Offset*, const float*, Out*, RowMap...)>;

template <typename In, typename Index, typename Offset, typename Out, typename... RowMap>
class LenientFunction : public PlainFunction<In, Index, Offset, Out, RowMap...> {
  using Plain = PlainFunction<In, Index, Offset, Out, RowMap...>;

 public:
  using Plain::Plain;
  using Plain::operator();

  LenientFunction() = default;
  LenientFunction(Plain plain) : Plain(std::move(plain)) {}

  bool operator()(std::int64_t output_size, std::int64_t index_size, std::int64_t data_size,
                  LenientPointer<const In> input, const Index* indices,
                  const Offset* offsets_or_lengths, const float* weights, LenientPointer<Out> out,
                  RowMap... row_map) const {
    return Plain::operator()(output_size, index_size, data_size, input.values, indices,
                             offsets_or_lengths, weights, out.values, row_map...);
  }
};

template <typename In, typename Index, typename Offset, typename Out, typename... RowMap>
class KernelTypes {
  using Plain = PlainFunction<Stored<In>, Index, Offset, Stored<Out>, RowMap...>;
  using Lenient = LenientFunction<Stored<In>, Index, Offset, Stored<Out>, RowMap...>;

 public:
  /// A signature's `Type`, which is FBGEMM's own unless the caller names `bfloat16`.
  using Named = std::conditional_t<kIsBfloat16<In> || kIsBfloat16<Out>, Lenient, Plain>;
  /// What `Generate…` returns. A flag may have asked for bf16, so any 16-bit kernel is lenient.
  using Generated =
      std::conditional_t<kIsBfloat16<bfloat16> && (sizeof(In) == 2 || sizeof(Out) == 2), Lenient,
                         Named>;
};

template <typename In, typename Index, typename Offset, typename Out>
using Generated = typename KernelTypes<In, Index, Offset, Out>::Generated;

template <typename In, typename Index, typename Offset>
using GeneratedSparse =
    typename KernelTypes<In, Index, Offset, float, const std::int32_t*>::Generated;

}  // namespace quantjit::fbgemm::detail
