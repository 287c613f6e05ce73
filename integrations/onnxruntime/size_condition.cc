#include "size_condition.h"

#include <array>
#include <cmath>
#include <map>
#include <set>
#include <sstream>

namespace quantjit::onnx {
namespace {

constexpr std::size_t kMaxDepth = 64;

using Apply = double (*)(double, double);

template <class Function>
double apply_function(double a, double b) {
  return Function()(a, b);
}

const std::map<std::string, Apply>& operators_by_name() {
  static const std::map<std::string, Apply> kOperators = {
      {"+", apply_function<std::plus<>>},
      {"*", apply_function<std::multiplies<>>},
      {"/", apply_function<std::divides<>>},
      {"<", apply_function<std::less<>>},
      {"<=", apply_function<std::less_equal<>>},
      {"==", apply_function<std::equal_to<>>},
      {"!=", apply_function<std::not_equal_to<>>},
      {"//", [](double a, double b) { return std::floor(a / b); }},
      {"%", [](double a, double b) { return a - b * std::floor(a / b); }},
      {"**", [](double a, double b) { return std::pow(a, b); }},
      {"min", [](double a, double b) { return std::min(a, b); }},
      {"max", [](double a, double b) { return std::max(a, b); }}};
  return kOperators;
}

}  // namespace

SizeCondition::Step SizeCondition::parse(const std::string& word) {
  const auto found = operators_by_name().find(word);
  if (found != operators_by_name().end()) return {.apply = found->second};
  const std::size_t colon = word.find(':');
  if (colon == std::string::npos) return {.value = static_cast<double>(std::stoll(word))};
  return {.input = std::stoul(word),
          .value = static_cast<double>(std::stoul(word.substr(colon + 1)))};
}

SizeCondition::SizeCondition(const std::string& program) {
  std::istringstream words(program);
  std::size_t depth = 0;
  for (std::string word; words >> word;) {
    const bool is_operator = steps_.emplace_back(parse(word)).apply != nullptr;
    require(is_operator ? depth >= 2 : depth < kMaxDepth, "a condition is malformed");
    depth = is_operator ? depth - 1 : depth + 1;
  }
  require(depth == 1, "a condition is malformed");
}

bool SizeCondition::holds(std::span<const Shape> inputs) const {
  std::array<double, kMaxDepth> stack;
  std::size_t depth = 0;
  for (const Step& step : steps_) {
    if (step.apply != nullptr) {
      --depth;
      stack[depth - 1] = step.apply(stack[depth - 1], stack[depth]);
    } else if (step.input) {
      require(*step.input < inputs.size(), "a condition reads an input that is missing");
      const auto axis = static_cast<std::size_t>(step.value);
      stack[depth++] = static_cast<double>(inputs[*step.input].at(axis));
    } else {
      stack[depth++] = step.value;
    }
  }
  return stack[0] != 0;
}

std::vector<std::size_t> SizeCondition::inputs() const {
  std::set<std::size_t> read;
  for (const Step& step : steps_) {
    if (step.input) read.insert(*step.input);
  }
  return {read.begin(), read.end()};
}

}  // namespace quantjit::onnx
