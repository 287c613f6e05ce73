#include "model/elements.h"

#include <cmath>
#include <limits>
#include <utility>

#include "model/json.h"
#include "ref/floats.h"

namespace quantjit::model {
namespace {

template <class T>
std::vector<std::int64_t> widened(const Tensor& tensor, std::string_view name) {
  std::vector<std::int64_t> values(tensor.bytes.size() / sizeof(T));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const T value = ref::load<T>(tensor.bytes.data(), i);
    if (!std::in_range<std::int64_t>(value))
      fail(StatusCode::invalid_argument, in_quotes(name), " holds ", value, ", beyond int64");
    values[i] = static_cast<std::int64_t>(value);  // NOLINT(*-signed-char-misuse)
  }
  return values;
}

float narrowed(double value, std::string_view name) {
  if (std::isfinite(value) && std::abs(value) > std::numeric_limits<float>::max())
    fail(StatusCode::invalid_argument, in_quotes(name), " holds ", value, ", beyond float32");
  return static_cast<float>(value);
}

}  // namespace

bool holds_floats(const Tensor& tensor) { return tensor.float_type() || tensor.dtype == "F64"; }

std::vector<float> read_floats(const Tensor& tensor, std::string_view name) {
  require(holds_floats(tensor), in_quotes(name), " is ", in_quotes(tensor.dtype),
          ", not F32, F16, BF16 or F64");
  const std::optional<FloatType> type = tensor.float_type();
  std::vector<float> values(8 * tensor.bytes.size() / bits_of(tensor.dtype));
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = type ? ref::load_float(tensor.bytes.data(), *type, i)
                     : narrowed(ref::load<double>(tensor.bytes.data(), i), name);
  }
  return values;
}

std::vector<std::int64_t> read_integers(const Tensor& tensor, std::string_view name) {
  const std::string& dtype = tensor.dtype;
  if (dtype == "I64") return widened<std::int64_t>(tensor, name);
  if (dtype == "I32") return widened<std::int32_t>(tensor, name);
  if (dtype == "I16") return widened<std::int16_t>(tensor, name);
  if (dtype == "I8") return widened<std::int8_t>(tensor, name);
  if (dtype == "U64") return widened<std::uint64_t>(tensor, name);
  if (dtype == "U32") return widened<std::uint32_t>(tensor, name);
  if (dtype == "U16") return widened<std::uint16_t>(tensor, name);
  require(dtype == "U8" || dtype == "BOOL", in_quotes(name), " is ", in_quotes(dtype),
          ", not I32 or I64, or another type of integer");
  return widened<std::uint8_t>(tensor, name);
}

}  // namespace quantjit::model
