#include <algorithm>
#include <bit>

#include "base/checks.h"
#include "base/cpu_facts.h"
#include "model/json.h"
#include "model/safetensors.h"

namespace quantjit::model {

PendingTensor pending_copy(const Tensor& tensor) {
  return {tensor.dtype, tensor.shape, tensor.bytes.size(),
          [tensor](AtomicFile& file) { file.write(tensor.bytes); }};
}

void write_safetensors(const std::string& path, const PendingTensors& tensors,
                       const Metadata& metadata) {
  // The format allows no padding between tensors, so they are aligned by their order instead. Those
  // whose size is a multiple of a cache line come first, then multiples of half a line, and so on.
  // Each then starts at a multiple of the largest such power of two that divides its size.
  std::vector<const PendingTensors::value_type*> order;
  for (const auto& entry : tensors) order.push_back(&entry);
  const auto alignment = [](const auto* entry) {
    return std::countr_zero(entry->second.size | kCacheLine);
  };
  std::stable_sort(order.begin(), order.end(),
                   [&](const auto* a, const auto* b) { return alignment(a) > alignment(b); });

  Json header = {{"__metadata__", metadata}};
  std::size_t offset = 0;
  for (const auto* entry : order) {
    const PendingTensor& tensor = entry->second;
    header[entry->first] = {{"dtype", tensor.dtype},
                            {"shape", tensor.shape},
                            {"data_offsets", {offset, offset + tensor.size}}};
    offset += tensor.size;
  }
  std::string text = to_json_text(header);
  // Trailing spaces make the data start on a cache line.
  text.resize(round_up(8 + text.size(), kCacheLine) - 8, ' ');
  require(text.size() <= kMaxHeaderBytes, "the header would have ", text.size(),
          " bytes, past the limit of ", kMaxHeaderBytes);

  AtomicFile file(path);
  file.write(std::bit_cast<std::array<std::uint8_t, 8>>(std::uint64_t{text.size()}));
  file.write({reinterpret_cast<const std::uint8_t*>(text.data()), text.size()});
  for (const auto* entry : order) entry->second.write(file);
  file.commit();
}

}  // namespace quantjit::model
