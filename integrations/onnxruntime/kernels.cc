#include "kernels.h"

#include <array>

#include <quantjit/interaction.h>
#include <quantjit/linear_chain.h>

#include "feature_order.h"
#include "loaded_plans.h"

namespace quantjit::onnx {
namespace {

std::span<const float> weights_of(const Call& call, const Tensor& indices) {
  const std::optional<Tensor> weights = call.optional_input(3);
  require(!weights || weights->shape == indices.shape,
          "the weights must have the shape of the indices");
  return weights ? weights->floats() : std::span<const float>();
}

LinearRunOptions run_options(Call& call, std::size_t scratch_size) {
  return {.executor = &call, .scratch = Call::scratch(scratch_size)};
}

Shape result_shape(const Tensor& in, const LinearShape& layer) {
  require(!in.shape.empty() && in.size(in.shape.size() - 1) == layer.inputs,
          "the input's last size is not the layer's");
  Shape shape = in.shape;
  shape.back() = as_dimension(layer.outputs);
  return shape;
}

/// A kernel whose plans come from the model file.
class FileKernel : public Kernel {
 protected:
  explicit FileKernel(const Node& node) : plans_(node) {}
  const LoadedPlans& plans() const { return plans_; }

 private:
  LoadedPlans plans_;
};

class LinearKernel final : public FileKernel {
 public:
  explicit LinearKernel(const Node& node)
      : FileKernel(node), layer_(plans().linear(node.text("entry"))) {}

  void run(Call& call) const override {
    const Tensor in = call.input(1);
    const Shape shape = result_shape(in, layer_->shape());
    const std::size_t rows = in.count(0, shape.size() - 1);
    LinearRunOptions options = run_options(call, layer_->scratch_size(rows));
    if (const std::optional<Tensor> x0 = call.optional_input(2)) {
      const Tensor x = call.input(3);
      require(x0->shape == shape && x.shape == shape,
              "the cross terms must have the output's shape");
      options.cross = {x0->floats(), x.floats()};
    }
    must(layer_->run(in.floats(), rows, call.output(shape), options));
  }

 private:
  Shared<Linear> layer_;
};

class LinearChainKernel final : public FileKernel {
 public:
  explicit LinearChainKernel(const Node& node) : FileKernel(node), chain_(load_chain(node)) {}

  void run(Call& call) const override {
    const Tensor in = call.input(1);
    const Shape shape = result_shape(in, chain_.shape());
    const std::size_t rows = in.count(0, shape.size() - 1);
    must(chain_.run(in.floats(), rows, call.output(shape),
                    run_options(call, chain_.scratch_size(rows))));
  }

 private:
  LinearChain load_chain(const Node& node) {
    std::vector<Linear> layers;
    for (std::size_t i = 0; i < node.size("layers"); ++i)
      layers.push_back(
          *layers_.emplace_back(plans().linear(node.text("entry" + std::to_string(i)))));
    return must(LinearChain::create(layers));
  }

  std::vector<Shared<Linear>> layers_;  ///< Held so that other nodes find them.
  LinearChain chain_;
};

class BagKernel final : public FileKernel {
 public:
  explicit BagKernel(const Node& node)
      : FileKernel(node), table_(plans().embedding_bag(node.text("entry"))) {}

  void run(Call& call) const override {
    const Tensor indices = call.input(1);
    const std::optional<Tensor> offsets = call.optional_input(2);
    const std::size_t extra = table_.bag.options().offsets == OffsetFormat::starts_and_end ? 1 : 0;
    Lookups lookups{indices.indices(), offsets ? offsets->indices() : IndexSpan(),
                    weights_of(call, indices)};
    Shape shape = indices.shape;
    std::vector<std::int64_t> implied;
    if (offsets) {
      require(shape.size() == 1 && offsets->count() >= extra,
              "with offsets, the indices must be a vector");
      shape = {as_dimension(offsets->count() - extra)};
    } else if (table_.bag.options().mode != Pooling::none) {
      require(shape.size() == 2, "without offsets, the indices must be a matrix");
      for (std::size_t i = 0; i < indices.size(0) + extra; ++i)
        implied.push_back(as_dimension(i) * shape[1]);
      lookups.offsets = implied;
      shape.pop_back();
    }
    shape.push_back(as_dimension(table_.bag.table().spec().dim));
    std::size_t skipped = 0;
    must(table_.bag.run(lookups, call.output(shape), {.executor = &call, .skipped = &skipped}));
    table_.count_skipped(skipped);
  }

 private:
  LoadedBag table_;
};

class CollectionKernel final : public FileKernel {
 public:
  explicit CollectionKernel(const Node& node)
      : FileKernel(node),
        order_(node.size("keys"), node.sizes("order")),
        bags_(load_bags(node, order_.size())),
        tables_(collect(bags_)) {
    for (std::size_t i = 0; i < order_.size(); ++i)
      features_.push_back(node.text("feature" + std::to_string(i)));
  }

  void run(Call& call) const override {
    const Tensor values = call.input(1);
    const Lookups given{values.indices(), call.input(2).indices(), weights_of(call, values)};
    const Shape shape = {as_dimension(order_.batch_of(given)), as_dimension(tables_.dim())};
    GatheredLookups gathered;
    std::vector<std::size_t> skipped(bags_.front().skipped == nullptr ? 0 : bags_.size());
    const Status status = tables_.run(order_.apply(given, gathered), call.output(shape),
                                      {.executor = &call, .skipped_per_table = skipped});
    if (!status.ok()) must(Status(status.code(), naming_feature(status.message())));
    for (std::size_t i = 0; i < skipped.size(); ++i) bags_[i].count_skipped(skipped[i]);
  }

 private:
  /// Callers know the features, and not the positions of the tables. A single table is not named.
  std::string naming_feature(const std::string& message) const {
    for (std::size_t i = 0; i < features_.size(); ++i) {
      const std::string table = features_.size() == 1 ? "" : "table " + std::to_string(i) + ", ";
      if (message.starts_with(table + "bag "))
        return "feature " + features_[i] + ", " + message.substr(table.size());
    }
    return message;
  }

  std::vector<LoadedBag> load_bags(const Node& node, std::size_t count) const {
    std::vector<LoadedBag> bags;
    bags.reserve(count);
    for (std::size_t i = 0; i < count; ++i)
      bags.push_back(plans().embedding_bag(node.text("entry" + std::to_string(i))));
    return bags;
  }

  static EmbeddingBagCollection collect(std::span<const LoadedBag> loaded) {
    std::vector<EmbeddingBag> bags;
    for (const LoadedBag& table : loaded) bags.push_back(table.bag);
    return must(EmbeddingBagCollection::create(bags));
  }

  FeatureOrder order_;
  std::vector<LoadedBag> bags_;
  EmbeddingBagCollection tables_;
  std::vector<std::string> features_;
};

class InteractionKernel final : public Kernel {
 public:
  explicit InteractionKernel(const Node& node)
      : plan_(must(DotInteraction::create({node.size("features"), node.size("dim")},
                                          {FirstFeature::prepend}))) {}

  void run(Call& call) const override {
    const Tensor first = call.input(0);
    const Tensor others = call.input(1);
    const std::int64_t batch = first.shape.empty() ? 0 : first.shape[0];
    const std::int64_t dim = as_dimension(plan_.shape().dim);
    const std::int64_t count = as_dimension(plan_.shape().features - 1);
    if (!first.has_shape({batch, dim}) ||
        !(others.has_shape({batch, count, dim}) || others.has_shape({batch, count * dim}))) {
      throw std::invalid_argument("the inputs have the shapes " + text_of(first.shape) + " and " +
                                  text_of(others.shape) + ", but this batch needs " +
                                  text_of({batch, dim}) + " and " + text_of({batch, count, dim}) +
                                  " or " + text_of({batch, count * dim}));
    }
    must(plan_.run(others.floats(), first.size(0),
                   call.output({batch, as_dimension(plan_.outputs())}),
                   {.executor = &call, .first = first.floats()}));
  }

 private:
  DotInteraction plan_;
};

class ConvKernel final : public FileKernel {
 public:
  explicit ConvKernel(const Node& node)
      : FileKernel(node), layer_(plans().conv2d(node.text("entry"))) {}

  void run(Call& call) const override {
    const Tensor in = call.input(1);
    require(in.shape.size() == 4 && in.size(3) == layer_->shape().in_channels,
            "the input must be NHWC, with the layer's channels");
    const Size2d image{in.size(1), in.size(2)};
    const Size2d result = must(layer_->output_size(image));
    const Shape shape = {in.shape[0], as_dimension(result.height), as_dimension(result.width),
                         as_dimension(layer_->shape().out_channels)};
    must(layer_->run(in.floats(), in.size(0), image, call.output(shape), {.executor = &call}));
  }

 private:
  Shared<Conv2d> layer_;
};

class NormKernel final : public FileKernel {
 public:
  explicit NormKernel(const Node& node)
      : FileKernel(node), layer_(plans().batch_norm(node.text("entry"))) {}

  void run(Call& call) const override {
    const Tensor in = call.input(1);
    const std::size_t axes = in.shape.size();
    const bool is_last = layer_->options().layout == ChannelLayout::channels_last;
    require(axes >= 2 && in.size(is_last ? axes - 1 : 1) == layer_->channels(),
            "the input lacks the layer's channels");
    const std::size_t pixels = is_last ? in.count(1, axes - 1) : in.count(2, axes);
    must(
        layer_->run(in.floats(), {in.size(0), pixels}, call.output(in.shape), {.executor = &call}));
  }

 private:
  Shared<BatchNorm> layer_;
};

template <class Type>
std::unique_ptr<Kernel> make_kernel(const Node& node) {
  return std::make_unique<Type>(node);
}

}  // namespace

std::span<const Operator> operators() {
  using enum abi::Element;
  static constexpr std::array kFloats = {uint8, float32, float32, float32};
  static constexpr std::array kLookups = {uint8, any, any, float32};
  static constexpr std::array kSearch = {uint8, float32, any, any, any};
  static constexpr std::array kMatrixSearch = {float32, float32, any, any, any};
  static constexpr std::array kFound = {float32, int64};
  static constexpr std::array kBytes = {uint8, uint8};
  static constexpr std::array kReport = {string, int64};
  static constexpr std::array kIntegers = {int64, int64};
  static constexpr std::array<Operator, 13> kOperators = {
      {{"Linear", kFloats, 2, make_kernel<LinearKernel>},
       {"LinearChain", std::span(kFloats).first(2), 2, make_kernel<LinearChainKernel>},
       {"EmbeddingBag", kLookups, 2, make_kernel<BagKernel>},
       {"EmbeddingBagCollection", kLookups, 3, make_kernel<CollectionKernel>},
       {"TopK", kSearch, 2, make_search_kernel, kFound},
       {"TopKInMatrix", kMatrixSearch, 2, make_matrix_search_kernel, kFound},
       {"TableProduct", std::span(kFloats).first(2), 2, make_table_product_kernel},
       {"DotInteraction", std::span(kFloats).last(2), 2, make_kernel<InteractionKernel>},
       {"Conv2d", std::span(kFloats).first(2), 2, make_kernel<ConvKernel>},
       {"BatchNorm", std::span(kFloats).first(2), 2, make_kernel<NormKernel>},
       {"ApplyDelta", kBytes, 2, make_control_kernel, kReport},
       {"Integer", kIntegers, 2, make_integer_kernel, std::span(kIntegers).first(1)},
       {"Require", std::span(kLookups).first(2), 1, make_require_kernel,
        std::span(kIntegers).first(1), abi::Presence::variadic}}};
  return kOperators;
}

}  // namespace quantjit::onnx
