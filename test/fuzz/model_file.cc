// The input is a model file, or an index of shards. Whatever loads from it is run.
#include <unistd.h>

#include <array>
#include <bit>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>

#include "fuzz/harness.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace quantjit::test {
namespace {

namespace fs = std::filesystem;

/// A temporary folder with a valid file called "a", which a fuzzed index can name as a shard.
struct Folder {
  Folder() {
    fs::create_directories(path);
    fs::copy(QUANTJIT_TEST_DATA "/version1.safetensors", path / "a",
             fs::copy_options::overwrite_existing);
  }
  ~Folder() { fs::remove_all(path); }

  fs::path path = fs::temp_directory_path() / ("quantjit-fuzz-" + std::to_string(getpid()));
};

/// Calls each loader, whatever the entry's kind. The plans run on buffers that may be too short.
class Loader {
 public:
  Loader(Play& play, const qj_model* model)
      : play_(play), model_(model), options_{sizeof(options_), play.flip(), play.isa(),
                                             nullptr,          nullptr,     {}} {}

  void load(const char* name) {
    std::array<std::int64_t, kRoom> integers{};
    play_.ok(qj_model_read_integers(model_, name, integers.data(), kRoom, play_.error()));
    play_.ok(qj_model_read_floats(model_, name, out_.data(), kRoom, play_.error()));
    with(name, qj_model_load_embedding_bag, qj_embedding_bag_free, [&](auto* bag, qj_floats out) {
      constexpr std::array<std::int32_t, 3> kIndices = {0, 1, 2};
      constexpr std::array<std::int32_t, 2> kOffsets = {0, 3};
      const qj_lookups lookups{
          {kIndices.data(), 3, QJ_INT32}, {kOffsets.data(), 2, QJ_INT32}, nullptr, 0};
      return qj_embedding_bag_run(bag, &lookups, out, nullptr, play_.error());
    });
    with(name, qj_model_load_linear, qj_linear_free, [&](auto* layer, qj_floats out) {
      return qj_linear_run(layer, {in_.data(), kRoom, QJ_FLOAT32}, 1, out, nullptr, play_.error());
    });
    with(name, qj_model_load_batch_norm, qj_batch_norm_free, [&](auto* layer, qj_floats out) {
      return qj_batch_norm_run(layer, {in_.data(), kRoom, out.type}, 2, 3, out, nullptr,
                               play_.error());
    });
    with(name, qj_model_load_conv2d, qj_conv2d_free, [&](auto* layer, qj_floats out) {
      const std::size_t side = 3 + static_cast<std::size_t>(out.type);
      return qj_conv2d_run(layer, in_.data(), kRoom, 1, {side, side}, out_.data(), kRoom, nullptr,
                           play_.error());
    });
  }

 private:
  static constexpr std::size_t kRoom = 256;

  template <class Handle, class Run>
  void with(const char* name,
            qj_status (*open)(const qj_model*, const char*, const qj_load_options*, Handle**,
                              qj_error*),
            void (*free)(Handle*), Run run) {
    Handle* handle = nullptr;
    if (!play_.ok(open(model_, name, &options_, &handle, play_.error()))) return;
    for (const FloatType float_type : enumerators<FloatType>()) {
      const auto type = static_cast<std::int32_t>(float_type);
      out_.fill(0);
      const bool is_conv = std::is_same_v<Handle, qj_conv2d>;
      if (play_.ok(run(handle, qj_floats{out_.data(), kRoom, type})))
        play_.expect_same({out_.data(), kRoom, is_conv ? QJ_FLOAT32 : type});
    }
    free(handle);
  }

  Play& play_;
  const qj_model* model_;
  qj_load_options options_;
  std::vector<float> in_ = std::vector(kRoom, 0.7F);
  std::array<float, kRoom> out_{};
};

/// Sizes are checked against each other, so all copies of a number often have to change together.
void replace_a_number(std::string& header, std::minstd_rand& random) {
  constexpr std::string_view kDigits = "0123456789";
  std::size_t at = header.find_first_of(kDigits, random() % (header.size() + 1));
  if (at == std::string::npos) return;
  const std::string old = header.substr(at, header.find_first_not_of(kDigits, at) - at);
  const std::uint64_t power = std::uint64_t{1} << random() % 64;
  const std::string text = std::to_string(random() % 2 == 0 ? random() % 10 : power - random() % 2);
  for (std::size_t count = 1 + random() % 4; count > 0 && at != std::string::npos; --count)
    at = header.replace(at, old.size(), text).find(old, at + text.size());
}

/// Changes the header and keeps its length right, which a blind mutation would hardly ever do.
std::string with_other_header(std::string_view file, std::minstd_rand& random) {
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof(length));
  std::string header(file.substr(8, length));
  const std::string_view data = file.substr(8 + header.size());
  if (random() % 2 == 0) {
    replace_a_number(header, random);
  } else {
    const std::size_t size = header.size();
    header.resize(size + 64);
    header.resize(
        LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(header.data()), size, header.size()));
  }
  return std::string(std::bit_cast<std::array<char, 8>>(header.size()).data(), 8)
      .append(header)
      .append(data);
}

}  // namespace

void run_script(Play& play) {
  static const Folder folder;
  const fs::path path = folder.path / "model";
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(play.script().data()), std::ssize(play.script()));
  Owned<qj_model, qj_model_free> model;
  if (!play.ok(qj_model_open(path.c_str(), &model.handle, play.error()))) return;
  Loader loader(play, model.handle);
  for (std::size_t i = 0; i < qj_model_entry_count(model.handle); ++i) {
    qj_model_entry entry{};
    entry.struct_size = sizeof(entry);
    if (play.ok(qj_model_get_entry(model.handle, i, &entry, play.error()))) loader.load(entry.name);
  }
}

}  // namespace quantjit::test

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t max_size, unsigned seed) {
  std::minstd_rand random(seed);
  if (size <= 8 || data[7] != 0 || random() % 4 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const std::string file =
      quantjit::test::with_other_header({reinterpret_cast<char*>(data), size}, random);
  return file.copy(reinterpret_cast<char*>(data), max_size);
}
