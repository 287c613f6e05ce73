#pragma once

#include <vector>

#include <quantjit/embedding.h>

namespace quantjit::onnx {

struct GatheredLookups {
  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> lengths;
  std::vector<float> weights;
};

/// A request has the lookups of its keys one after another. A collection may want other keys, in
/// another order, or one of them twice.
class FeatureOrder {
 public:
  /// Table i of the collection reads key `order[i]`.
  FeatureOrder(std::size_t keys, std::vector<std::size_t> order);

  std::size_t size() const { return order_.size(); }
  std::size_t batch_of(const Lookups& lookups) const;
  /// The lookups in the collection's order. They are copied into `storage` only if that differs.
  Lookups apply(const Lookups& lookups, GatheredLookups& storage) const;

 private:
  std::vector<std::size_t> key_starts(const Lookups& lookups) const;

  std::size_t keys_;
  std::vector<std::size_t> order_;
  bool is_identity_;
};

}  // namespace quantjit::onnx
