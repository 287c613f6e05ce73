#include <algorithm>
#include <filesystem>

#include "base/checks.h"
#include "base/pages.h"
#include "model/json.h"
#include "model/layout.h"
#include "model/safetensors.h"
#include "ref/floats.h"

namespace quantjit::model {
namespace {

namespace fs = std::filesystem;

using File = std::shared_ptr<const InputFile>;

/// Enough of the file to tell what kind it is.
std::string start_of(const InputFile& file) {
  return file.text(file.mapping().first(std::min<std::size_t>(file.mapping().size(), 1024)));
}

Tensor parse_tensor(const Json& entry, Bytes data, const File& file) {
  Tensor tensor{as_string(member(entry, "dtype"), "dtype"),
                as_sizes(member(entry, "shape"), "shape"),
                {},
                file->owner(),
                file};
  const Shape range = as_sizes(member(entry, "data_offsets"), "data_offsets");
  require_of_file(range.size() == 2 && range[0] <= range[1], "data_offsets is not a range");
  require_of_file(range[1] <= data.size(), "the file is truncated: the data should reach byte ",
                  range[1], ", and has ", data.size());
  tensor.bytes = data.subspan(range[0], range[1] - range[0]);
  std::size_t count = 1;
  for (const std::size_t size : tensor.shape) count = checked_product(count, size, "the shape");
  const std::size_t bits = bits_of(tensor.dtype);
  require_of_file(bits == 0 || count * bits == 8 * tensor.bytes.size(), "it has ",
                  tensor.bytes.size(), " bytes for ", count, " elements of ",
                  in_quotes(tensor.dtype));
  return tensor;
}

/// The tensors must cover the data exactly, without gaps or overlaps.
void require_exact_cover(std::vector<Bytes> pieces, Bytes data) {
  std::sort(pieces.begin(), pieces.end(), [](Bytes a, Bytes b) {
    return std::pair(a.data(), a.size()) < std::pair(b.data(), b.size());
  });
  const std::uint8_t* next = data.data();
  for (const Bytes piece : pieces) {
    require_of_file(piece.data() == next,
                    piece.data() < next ? "tensors overlap" : "there is a gap", " at byte ",
                    piece.data() - data.data(), " of the data");
    next += piece.size();
  }
  require_of_file(next == data.data() + data.size(), "the last ", data.data() + data.size() - next,
                  " bytes belong to no tensor");
}

/// Empty if the file does not start as safetensors do.
std::optional<std::string> find_header(const InputFile& file) {
  const Bytes all = file.mapping();
  if (all.size() < 8) return std::nullopt;
  std::uint64_t size = 0;
  file.read(all.first(8), &size);
  if (size > all.size() - 8 || size > kMaxHeaderBytes) return std::nullopt;
  return file.text(all.subspan(8, size));
}

/// Says what the file is instead, where it is something that is often mistaken for a model.
[[noreturn]] void explain_missing_header(std::string_view text) {
  const auto reject_if = [](bool condition, const auto&... parts) {
    require_of_file(!condition, parts...);
  };
  const bool opens_json = text.size() > 8 && text[8] == '{' && text[7] == '\0';
  // `torch.save` writes a zip archive, or in its older format a pickle of protocol 2 to 5.
  const bool is_zip = text.starts_with("PK\3\4");
  const bool is_pickle =
      !opens_json && text.size() > 2 && text[0] == '\x80' && text[1] >= 2 && text[1] <= 5;
  reject_if(text.starts_with("version https://git-lfs"),
            "it is a Git LFS pointer, not the model; run `git lfs pull`");
  reject_if(
      is_zip || is_pickle,
      "it is a pickled PyTorch file (.pt or .bin); convert it with safetensors.torch.save_file");
  reject_if(text.size() <= 8, "it is truncated: it has only ", text.size(), " bytes");
  reject_if(!opens_json, "it is not a safetensors file");
  const auto size = ref::load<std::uint64_t>(text.data());
  reject_if(size > kMaxHeaderBytes, "its header has ", size, " bytes, past the limit of ",
            kMaxHeaderBytes);
  fail(StatusCode::bad_file, "it is truncated: its header alone should have ", size, " bytes");
}

Metadata parse_metadata(const Json& entry) {
  require_of_file(entry.is_object() || entry.is_null(), "__metadata__ is not an object");
  Metadata metadata;
  for (const auto& item : entry.items())
    metadata[item.key()] = as_string(item.value(), "a metadata value");
  return metadata;
}

void add_file(const std::string& path, const File& file, Checkpoint& checkpoint) {
  const std::optional<std::string> text = find_header(*file);
  if (!text) explain_missing_header(start_of(*file));
  const Bytes data = file->mapping().subspan(8 + text->size());
  const Json header = parse_object(text->substr(0, text->find_last_not_of('\0') + 1), "the header");
  checkpoint.paths.push_back(path);
  checkpoint.metadata.push_back(
      header.contains("__metadata__") ? parse_metadata(header["__metadata__"]) : Metadata{});
  const bool is_padded = has_padding(checkpoint.metadata.back());
  std::vector<Bytes> pieces;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    within("tensor " + in_quotes(item.key()), [&] {
      Tensor tensor = parse_tensor(item.value(), data, file);
      pieces.push_back(tensor.bytes);
      if (is_padded && item.key().starts_with(kPaddingPrefix)) return;
      const bool is_new = checkpoint.tensors.emplace(item.key(), std::move(tensor)).second;
      require_of_file(is_new, "another shard has it too");
    });
  }
  require_exact_cover(std::move(pieces), data);
}

/// Whether the file is the JSON index of a sharded checkpoint, which may start with a byte order
/// mark.
bool is_index(std::string_view start) {
  const std::size_t first = start.find_first_not_of("\xef\xbb\xbf \t\r\n");
  // A safetensors file may start with '{' too, as the low byte of its header's length. But the high
  // bytes of that length are zero, and JSON text never holds a zero byte.
  return first != std::string_view::npos && start[first] == '{' &&
         start.substr(0, 8).find('\0') == std::string_view::npos;
}

void add_shards(const fs::path& index_path, const InputFile& file, Checkpoint& checkpoint) {
  require_of_file(file.mapping().size() <= kMaxHeaderBytes, "the index is past the limit of ",
                  kMaxHeaderBytes, " bytes");
  const Json index = parse_object(file.text(file.mapping()), "the index");
  const Json& weight_map = member(index, "weight_map");
  require_of_file(weight_map.is_object(), "weight_map is not an object");
  checkpoint.paths.push_back(index_path);
  for (const auto& item : weight_map.items()) {
    const std::string& name = as_string(item.value(), "a shard's name");
    const fs::path shard = fs::path(name).lexically_normal();
    require_of_file(name.find('\0') == std::string::npos && !shard.empty() && shard.is_relative() &&
                        *shard.begin() != "..",
                    "shard ", in_quotes(name), " is not a file in the index's folder");
    const std::string path = index_path.parent_path() / shard;
    if (std::find(checkpoint.paths.begin() + 1, checkpoint.paths.end(), path) ==
        checkpoint.paths.end()) {
      const auto opened = std::make_shared<const InputFile>(path, escaped(path));
      within("shard " + in_quotes(name), [&] { add_file(path, opened, checkpoint); });
    }
    if (item.key().starts_with(kPaddingPrefix)) continue;  // It may have been left out.
    require_of_file(checkpoint.tensors.contains(item.key()), "shard ", in_quotes(name),
                    " lacks tensor ", in_quotes(item.key()));
  }
}

}  // namespace

std::size_t bits_of(std::string_view dtype) {
  if (dtype == "BOOL") return 8;
  for (const std::string_view prefix : {"BF", "F", "I", "U", "C"}) {
    for (const std::size_t bits : {64U, 32U, 16U, 8U, 6U, 4U}) {
      const std::string name = concat(prefix, bits);
      if (dtype == name || dtype.starts_with(name + "_")) return bits;
    }
  }
  return 0;
}

const char* dtype_of(FloatType type) {
  return std::array{"F32", "F16", "BF16"}[static_cast<std::size_t>(type)];
}

std::optional<FloatType> Tensor::float_type() const {
  for (const FloatType type : {FloatType::float32, FloatType::float16, FloatType::bfloat16}) {
    if (dtype == dtype_of(type)) return type;
  }
  return std::nullopt;
}

void Tensor::read(void* out) const {
  if (file) return file->read(bytes, out);
  std::ranges::copy(bytes, static_cast<std::uint8_t*>(out));
}

Tensor Tensor::copy() const {
  const std::shared_ptr<std::uint8_t> memory = allocate_pages(bytes.size());
  read(memory.get());
  return {dtype, shape, {memory.get(), bytes.size()}, memory};
}

Checkpoint read_checkpoint(Bytes bytes, std::shared_ptr<const void> owner,
                           const std::string& label) {
  const auto file = std::make_shared<const InputFile>(bytes, std::move(owner), label);
  Checkpoint checkpoint;
  within(label, [&] { add_file(label, file, checkpoint); });
  return checkpoint;
}

Checkpoint read_checkpoint(const std::string& path) {
  // Saving a single file leaves an earlier index and its shards behind, so the single file is
  // first.
  const std::string found =
      file_in_folder(path, std::array{"model.safetensors", "model.safetensors.index.json"});
  const auto file = std::make_shared<const InputFile>(found, found);
  Checkpoint checkpoint;
  within(found, [&] {
    if (is_index(start_of(*file))) {
      add_shards(found, *file, checkpoint);
    } else {
      add_file(found, file, checkpoint);
    }
  });
  return checkpoint;
}

}  // namespace quantjit::model
