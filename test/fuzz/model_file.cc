// The input is a model file, or an index of shards. Whatever loads from it is run.
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>

#include "fuzz/harness.h"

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
