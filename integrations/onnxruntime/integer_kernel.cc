// The operator Integer: PyTorch's arithmetic on ids. ONNX Runtime's own operators compute some of
// it in floating point, and a divisor of zero kills the process there.
#include <map>

#include "kernels.h"

namespace quantjit::onnx {
namespace {

using Int = std::int64_t;
using Bits = std::uint64_t;

/// Dividing the smallest integer by -1 would trap, so that divisor takes another way.
Int trunc_divide(Int a, Int b) {
  require(b != 0, "an integer is divided by zero");
  return b == -1 ? static_cast<Int>(-static_cast<Bits>(a)) : a / b;
}

Int trunc_remainder(Int a, Int b) {
  require(b != 0, "an integer is divided by zero");
  return b == -1 ? 0 : a % b;
}

bool rounds_up(Int a, Int b) { return trunc_remainder(a, b) != 0 && (a < 0) != (b < 0); }
Int floor_divide(Int a, Int b) { return trunc_divide(a, b) - (rounds_up(a, b) ? 1 : 0); }
Int floor_remainder(Int a, Int b) { return trunc_remainder(a, b) + (rounds_up(a, b) ? b : 0); }

bool shifts_all_out(Int count) { return count < 0 || count > 63; }
Int shift_left(Int a, Int count) { return shifts_all_out(count) ? 0 : a << count; }
Int shift_right(Int a, Int count) { return a >> (shifts_all_out(count) ? 63 : count); }

/// Wraps around, as PyTorch does. A negative exponent gives the integer part of the reciprocal.
Int power(Int base, Int exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  Bits result = 1;
  auto square = static_cast<Bits>(base);
  for (auto rest = static_cast<Bits>(exponent); rest != 0; rest >>= 1, square *= square) {
    if ((rest & 1) != 0) result *= square;
  }
  return static_cast<Int>(result);
}

/// ONNX's Gather would count a negative index from the end.
Int checked_index(Int index, Int size) {
  if (index >= 0 && index < size) return index;
  throw std::invalid_argument("the index " + std::to_string(index) + " is outside [0, " +
                              std::to_string(size) + ")");
}

/// ONNX Runtime's recurrent operators abort on an empty input, so they wait for this zero.
Int checked_sequences(Int length, Int batch) {
  require(length > 0 && batch > 0, "a recurrent layer got no sequences, or sequences of length 0");
  return 0;
}

using Loop = void (*)(std::span<const Int> a, std::span<const Int> b, std::span<Int> out);

template <Int (*kOperation)(Int, Int)>
void for_each_pair(std::span<const Int> a, std::span<const Int> b, std::span<Int> out) {
  const std::size_t step = b.size() == 1 ? 0 : 1;
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = kOperation(a[i], b[i * step]);
}

Loop loop_of(const std::string& operation) {
  const std::map<std::string, Loop> loops = {
      {"trunc_divide", for_each_pair<trunc_divide>},
      {"trunc_remainder", for_each_pair<trunc_remainder>},
      {"floor_divide", for_each_pair<floor_divide>},
      {"floor_remainder", for_each_pair<floor_remainder>},
      {"shift_left", for_each_pair<shift_left>},
      {"shift_right", for_each_pair<shift_right>},
      {"power", for_each_pair<power>},
      {"checked_index", for_each_pair<checked_index>},
      {"checked_sequences", for_each_pair<checked_sequences>}};
  require(loops.contains(operation), "the operation is unknown");
  return loops.at(operation);
}

class IntegerKernel final : public Kernel {
 public:
  explicit IntegerKernel(const Node& node) : loop_(loop_of(node.text("operation"))) {}

  void run(Call& call) const override {
    const Tensor a = call.input(0);
    const Tensor b = call.input(1);
    require(b.count() == 1 || b.shape == a.shape, "the operands differ in shape");
    loop_({static_cast<const Int*>(a.data), a.count()},
          {static_cast<const Int*>(b.data), b.count()}, call.output<Int>(a.shape));
  }

 private:
  Loop loop_;
};

}  // namespace

std::unique_ptr<Kernel> make_integer_kernel(const Node& node) {
  return std::make_unique<IntegerKernel>(node);
}

}  // namespace quantjit::onnx
