#include "feature_order.h"

#include "runtime.h"

namespace quantjit::onnx {
namespace {

std::int64_t element_of(IndexSpan values, std::size_t i) {
  return values.type() == IndexType::int32 ? static_cast<const std::int32_t*>(values.data())[i]
                                           : static_cast<const std::int64_t*>(values.data())[i];
}

}  // namespace

FeatureOrder::FeatureOrder(std::size_t keys, std::vector<std::size_t> order)
    : keys_(keys), order_(std::move(order)), is_identity_(order_.size() == keys) {
  for (std::size_t i = 0; i < order_.size(); ++i) {
    require(order_[i] < keys, "the order names a key that there is not");
    is_identity_ = is_identity_ && order_[i] == i;
  }
}

std::size_t FeatureOrder::batch_of(const Lookups& lookups) const {
  require(keys_ != 0 && lookups.offsets.size() % keys_ == 0,
          "there must be one length for each key and sample");
  return lookups.offsets.size() / keys_;
}

/// Where each key's values start, and then where the last one's end.
std::vector<std::size_t> FeatureOrder::key_starts(const Lookups& lookups) const {
  const std::size_t batch = batch_of(lookups);
  std::vector<std::size_t> starts = {0};
  std::size_t position = 0;
  for (std::size_t key = 0; key < keys_; ++key) {
    for (std::size_t i = key * batch; i < (key + 1) * batch; ++i) {
      const auto length = static_cast<std::size_t>(element_of(lookups.offsets, i));
      require(length <= lookups.indices.size() - position,
              "a length is negative, or reaches past the values");
      position += length;
    }
    starts.push_back(position);
  }
  require(position == lookups.indices.size(), "the lengths do not cover all the values");
  return starts;
}

Lookups FeatureOrder::apply(const Lookups& lookups, GatheredLookups& storage) const {
  if (is_identity_) return lookups;
  const std::size_t batch = batch_of(lookups);
  const std::vector<std::size_t> starts = key_starts(lookups);
  for (const std::size_t key : order_) {
    for (std::size_t i = key * batch; i < (key + 1) * batch; ++i)
      storage.lengths.push_back(element_of(lookups.offsets, i));
    for (std::size_t i = starts[key]; i < starts[key + 1]; ++i) {
      storage.indices.push_back(element_of(lookups.indices, i));
      if (!lookups.weights.empty()) storage.weights.push_back(lookups.weights[i]);
    }
  }
  return {storage.indices, storage.lengths, storage.weights};
}

}  // namespace quantjit::onnx
