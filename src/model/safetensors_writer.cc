#include <algorithm>
#include <bit>
#include <utility>

#include "base/checks.h"
#include "base/cpu_facts.h"
#include "model/json.h"
#include "model/layout.h"
#include "model/safetensors.h"

namespace quantjit::model {
namespace {

using FileOrder = std::vector<std::pair<std::string, PendingTensor>>;

// The container allows no gaps between tensors, so they are aligned by their order instead. Those
// whose size is a multiple of a cache line come first, then multiples of half a line, and so on.
// Each then starts at a multiple of the largest such power of two that divides its size.
FileOrder in_order_of_alignment(const PendingTensors& tensors) {
  FileOrder order(tensors.begin(), tensors.end());
  const auto alignment = [](const auto& entry) {
    return std::countr_zero(entry.second.size | kCacheLine);
  };
  std::stable_sort(order.begin(), order.end(),
                   [&](const auto& a, const auto& b) { return alignment(a) > alignment(b); });
  return order;
}

PendingTensor pending_zeros(std::size_t size) {
  return {"U8", {size}, size, [size](AtomicFile& file) {
            file.write(std::vector<std::uint8_t>(size));
          }};
}

/// Starts every matrix on a cache line. Tables are matrices, and a plain one may be loaded as a
/// table.
FileOrder with_padding(FileOrder&& order) {
  FileOrder padded;
  std::size_t offset = 0;
  std::size_t paddings = 0;
  for (auto& [name, tensor] : order) {
    require(!name.starts_with(kPaddingPrefix), "the name ", in_quotes(name),
            " is reserved for padding from format version 2 on, which this model needs");
    const std::size_t gap = tensor.shape.size() == 2 ? round_up(offset, kCacheLine) - offset : 0;
    if (gap != 0) padded.emplace_back(concat(kPaddingPrefix, paddings++), pending_zeros(gap));
    offset += gap + tensor.size;
    padded.emplace_back(std::move(name), std::move(tensor));
  }
  return padded;
}

}  // namespace

bool is_standard_dtype(std::string_view dtype) {
  constexpr std::array kTypes = {
      "BOOL",        "U8",  "I8",      "U16",     "I16",     "U32",     "I32",     "U64",
      "I64",         "F4",  "F6_E2M3", "F6_E3M2", "F8_E4M3", "F8_E5M2", "F8_E8M0", "F8_E4M3FNUZ",
      "F8_E5M2FNUZ", "F16", "BF16",    "F32",     "F64",     "C64"};
  return std::ranges::count(kTypes, dtype) != 0;
}

PendingTensor pending_copy(const Tensor& tensor) {
  return {tensor.dtype, tensor.shape, tensor.bytes.size(),
          [tensor](AtomicFile& file) { file.write(tensor.bytes); }};
}

std::map<std::string, std::size_t> write_safetensors(AtomicFile& file,
                                                     const PendingTensors& tensors,
                                                     const Metadata& metadata) {
  FileOrder order = in_order_of_alignment(tensors);
  if (has_padding(metadata)) order = with_padding(std::move(order));

  Json header = {{"__metadata__", metadata}};
  std::size_t offset = 0;
  for (const auto& [name, tensor] : order) {
    header[name] = {{"dtype", tensor.dtype},
                    {"shape", tensor.shape},
                    {"data_offsets", {offset, offset + tensor.size}}};
    offset += tensor.size;
  }
  std::string text = to_json_text(header);
  // Trailing spaces make the data start on a cache line.
  text.resize(round_up(8 + text.size(), kCacheLine) - 8, ' ');
  require(text.size() <= kMaxHeaderBytes, "the header would have ", text.size(),
          " bytes, past the limit of ", kMaxHeaderBytes);

  file.reserve(8 + text.size() + offset);
  file.write(std::bit_cast<std::array<std::uint8_t, 8>>(std::uint64_t{text.size()}));
  file.write({reinterpret_cast<const std::uint8_t*>(text.data()), text.size()});
  std::map<std::string, std::size_t> starts;
  offset = 8 + text.size();
  for (const auto& [name, tensor] : order) {
    starts[name] = std::exchange(offset, offset + tensor.size);
    tensor.write(file);
  }
  return starts;
}

void write_safetensors(const std::string& path, const PendingTensors& tensors,
                       const Metadata& metadata) {
  AtomicFile file(path);
  write_safetensors(file, tensors, metadata);
  file.commit();
}

}  // namespace quantjit::model
