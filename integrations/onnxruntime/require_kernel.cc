// The operator Require, which turns a request away before any other node sees it.
#include "kernels.h"
#include "session_file.h"
#include "size_condition.h"

namespace quantjit::onnx {
namespace {

/// The graph finds its large weights by their offsets in the model file, which the header fixes.
void require_same_header(const Node& node, std::span<const std::uint8_t> file) {
  constexpr std::size_t kLengthBytes = 8;
  const std::string header = node.text("header");
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (!header.empty() && !text.substr(kLengthBytes).starts_with(header))
    throw std::runtime_error(node.text("file") + " was rewritten after the export");
}

class RequireKernel final : public Kernel {
 public:
  explicit RequireKernel(const Node& node) : file_(session_file(node)) {
    if (const std::optional<Tensor> contents = node.constant_input(0))
      require_same_header(node, contents->bytes());
    for (std::size_t i = 0; i < node.size("inputs"); ++i)
      names_.push_back(node.text("input" + std::to_string(i)));
    for (std::size_t i = 0; i < node.size("conditions"); ++i) {
      conditions_.emplace_back(node.text("condition" + std::to_string(i)));
      texts_.push_back(node.text("text" + std::to_string(i)));
    }
  }

  void run(Call& call) const override {
    std::vector<Shape> shapes;
    shapes.reserve(names_.size());
    for (std::size_t i = 0; i < names_.size(); ++i) shapes.push_back(call.input(i + 1).shape);
    for (std::size_t i = 0; i < conditions_.size(); ++i) {
      if (!conditions_[i].holds(shapes)) throw std::invalid_argument(refusal(i, shapes));
    }
    call.output<std::int64_t>({0});
  }

 private:
  std::string refusal(std::size_t condition, std::span<const Shape> shapes) const {
    std::string found;
    for (const std::size_t input : conditions_[condition].inputs()) {
      found += (found.empty() ? "" : " and ") + names_.at(input) + " has the shape " +
               text_of(shapes[input]);
    }
    return "this graph needs " + texts_[condition] + ", but " + found;
  }

  std::shared_ptr<const SessionFile> file_;
  std::vector<std::string> names_;
  std::vector<SizeCondition> conditions_;
  std::vector<std::string> texts_;
};

}  // namespace

std::unique_ptr<Kernel> make_require_kernel(const Node& node) {
  return std::make_unique<RequireKernel>(node);
}

}  // namespace quantjit::onnx
