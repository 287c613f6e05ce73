#include "model.h"

#include <algorithm>

namespace dlrm {
namespace {

namespace qj = quantjit;

/// Loads the entries whose names start with `pattern`, with its # replaced by 0, 1, 2 and so on.
/// It is an error if there is none.
template <class Plan>
std::vector<Plan> load_all(const qj::ModelFile& file,
                           qj::Result<Plan> (qj::ModelFile::*load)(std::string_view,
                                                                   const qj::LoadOptions&) const,
                           const qj::LoadOptions& options, const char* pattern) {
  std::vector<Plan> plans;
  for (;;) {
    const std::string start = numbered(pattern, plans.size());
    const auto is_next = [&](const qj::ModelEntry& entry) { return entry.name.starts_with(start); };
    const auto next = std::find_if(file.entries().begin(), file.entries().end(), is_next);
    if (next == file.entries().end() && !plans.empty()) return plans;
    plans.push_back(must((file.*load)(next == file.entries().end() ? start : next->name, options)));
  }
}

void run_layer(const qj::Linear& layer, std::span<const float> in, std::size_t batch,
               std::span<float> out, std::size_t out_stride, Workspace& work) {
  if (in.size() != batch * layer.shape().inputs)
    throw std::runtime_error("a layer's input has the wrong width");
  work.scratch.resize(std::max(work.scratch.size(), layer.scratch_size(batch)));
  must(layer.run(in, batch, out, {.out_stride = out_stride, .scratch = work.scratch}));
}

/// The layers write alternately to the workspace's two buffers for hidden activations. The result
/// lies in one of them, so `in` must not.
std::span<float> run_layers(std::span<const qj::Linear> layers, std::span<const float> in,
                            std::size_t batch, Workspace& work) {
  std::span<float> out;
  for (std::size_t i = 0; i < layers.size(); ++i, in = out) {
    std::vector<float>& buffer = work.hidden[i % 2];
    const std::size_t size = batch * layers[i].shape().outputs;
    buffer.resize(std::max(buffer.size(), size));
    out = std::span(buffer).first(size);
    run_layer(layers[i], in, batch, out, 0, work);
  }
  return out;
}

}  // namespace

Model::Model(const qj::ModelFile& file, const qj::LoadOptions& options)
    : tables_(must(qj::EmbeddingBagCollection::create(
          load_all(file, &qj::ModelFile::embedding_bag, options, kTables)))),
      bottom_(load_all(file, &qj::ModelFile::linear, options, kBottom)),
      cross_v_(load_all(file, &qj::ModelFile::linear, options, kCrossV)),
      cross_w_(load_all(file, &qj::ModelFile::linear, options, kCrossW)),
      top_(load_all(file, &qj::ModelFile::linear, options, kTop)) {
  top_.push_back(must(file.linear(kLastLayer, options)));
}

std::span<const float> Model::score(const Request& request, Workspace& work) const {
  // The bottom MLP and the tables write side by side into one matrix.
  const std::size_t batch = request.batch;
  if (request.lengths.size() != batch * tables().size())
    throw std::runtime_error("a request needs one length for each table and sample");
  const std::size_t dense_width = bottom_.back().shape().outputs;
  const std::size_t width = dense_width + tables_.dim();
  work.features.resize(batch * width);
  const std::span<const float> hidden =
      bottom_.size() == 1
          ? std::span(request.dense)
          : run_layers(std::span(bottom_).first(bottom_.size() - 1), request.dense, batch, work);
  run_layer(bottom_.back(), hidden, batch, work.features, width, work);
  must(tables_.run({request.indices, request.lengths},
                   std::span(work.features).subspan(dense_width), {.out_stride = width}));

  work.crossed = work.features;
  for (std::size_t layer = 0; layer < cross_v_.size(); ++layer) {
    const std::span<const float> gate =
        run_layers(std::array{cross_v_[layer], cross_w_.at(layer)}, work.crossed, batch, work);
    if (gate.size() != work.crossed.size())
      throw std::runtime_error("a cross layer has the wrong width");
    for (std::size_t i = 0; i < gate.size(); ++i) work.crossed[i] += work.features[i] * gate[i];
  }

  return run_layers(top_, work.crossed, batch, work);
}

}  // namespace dlrm
