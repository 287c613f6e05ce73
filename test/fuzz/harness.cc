#include "fuzz/harness.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "ref/floats.h"

namespace quantjit::test {
namespace {

constexpr std::size_t kMaxElements = std::size_t{1} << 16;

void require_that(bool condition, const std::string& complaint) {
  if (condition) return;
  std::fprintf(stderr, "FINDING: %s\n", complaint.c_str());
  std::abort();
}

/// A hostile type is treated as fp32, so that its buffer is large enough for any type.
FloatType known_type(std::int32_t type) {
  return is_enumerator(FloatType{type}) ? FloatType{type} : FloatType::float32;
}

void run_backwards(void* /*context*/, std::size_t count, void (*task)(void*, std::size_t),
                   void* task_context) {
  while (count-- > 0) task(task_context, count);
}

}  // namespace

Play::Play(std::span<const std::uint8_t> script, std::int32_t isa)
    : script_(script), data_(script.data(), script.size()), isa_(isa) {}

std::size_t Play::between(std::size_t low, std::size_t high) {
  return data_.ConsumeIntegralInRange(low, high);
}

std::size_t Play::or_hostile(std::size_t usual) {
  if (!is_hostile()) return usual;
  const std::size_t power = std::size_t{1} << between(0, 63);
  const std::size_t wraps = SIZE_MAX / between(1, 300) + 1;
  const std::array sizes = {usual + 1, usual - 1, std::size_t{0}, power, power - 1,
                            power + 1, 0 - power, power + usual,  wraps};
  return sizes[between(0, sizes.size() - 1)];
}

float Play::or_any(float usual) {
  return is_hostile() ? std::bit_cast<float>(data_.ConsumeIntegral<std::uint32_t>()) : usual;
}

qj_activation Play::activation() { return {up_to(QJ_ACTIVATION_CLAMP), or_any(-1), or_any(2)}; }

qj_output_format Play::output_format() {
  const std::int32_t type = choice<FloatType>();
  if (type != QJ_FLOAT16) return {type, up_to(0), up_to(0)};
  return {type, static_cast<std::int32_t>(or_hostile(between(0, 40) - 20)), choice<Overflow>()};
}

qj_run_options Play::run_options(std::size_t scratch_size) {
  static constexpr qj_executor kBackwards = {run_backwards, nullptr};
  qj_run_options options{};
  options.struct_size = sizeof(options);
  options.executor = flip() ? &kBackwards : nullptr;
  // The size that is needed differs by instruction set. The script draws only a surplus, so that
  // the call has the same outcome on all of them.
  if (flip() && scratch_size != 0) {
    options.scratch_size = scratch_size + between(0, 70);
    options.scratch = writable<std::byte>(options.scratch_size).data();
  }
  return options;
}

std::size_t Play::length_near(std::size_t count) {
  return std::min(or_hostile(count), kMaxElements);
}

std::vector<float> Play::values(std::size_t count) {
  std::vector<float> drawn(count);
  auto state = data_.ConsumeIntegral<std::uint32_t>();
  const float scale = or_any(1) * 0x1p-30F;
  for (float& value : drawn) {
    state = state * 1664525 + 1013904223;
    value = static_cast<float>(static_cast<std::int32_t>(state)) * scale;
  }
  while (count != 0 && is_hostile())
    drawn[between(0, count - 1)] = std::bit_cast<float>(data_.ConsumeIntegral<std::uint32_t>());
  return drawn;
}

qj_const_floats Play::floats(std::size_t count, std::int32_t type) {
  const std::vector<float> drawn = values(length_near(count));
  const GuardedBuffer& buffer =
      buffers_.emplace_back(guarded_floats(drawn, known_type(type), edge()));
  return {buffer.as().data(), drawn.size(), type};
}

std::span<const float> Play::floats(std::size_t count) {
  const qj_const_floats view = floats(count, QJ_FLOAT32);
  return {static_cast<const float*>(view.data), view.size};
}

qj_floats Play::output(std::size_t count, std::int32_t type) {
  const std::size_t length = length_near(count);
  return {writable<std::byte>(length * size_of(known_type(type))).data(), length, type};
}

qj_indices Play::indices(std::span<const std::int64_t> values) {
  const std::int32_t type = choice<IndexType>();
  const IndexType stored = type == QJ_INT32 ? IndexType::int32 : IndexType::int64;
  return {buffers_.emplace_back(guarded_indices(values, stored, edge())).as().data(), values.size(),
          type};
}

bool Play::ok(qj_status status) {
  const std::string message = status == QJ_OK ? "" : error_.message;
  require_that(status == QJ_OK || !message.empty(), "an error has no message");
  require_that(status != QJ_INTERNAL && status != QJ_OUT_OF_MEMORY, message);
  transcript_.push_back(std::to_string(status) + " " + message);
  error_ = {};
  return status == QJ_OK;
}

void Play::expect_same(qj_floats values) {
  const ref::SourceRow row{values.data, known_type(values.type), values.size};
  std::vector<double> wide(row.size);
  for (std::size_t i = 0; i < row.size; ++i) wide[i] = row[i];
  expect_same(wide);
}

void Play::expect_same(std::span<const double> values) {
  std::vector<double> canonical(values.begin(), values.end());
  for (double& value : canonical) value = std::isnan(value) ? NAN : value;
  expect_same({reinterpret_cast<const std::uint8_t*>(canonical.data()), values.size_bytes()});
}

void Play::expect_same(std::span<const std::uint8_t> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  transcript_.push_back("results with the hash " +
                        std::to_string(std::hash<std::string_view>()(text)));
}

void Play::expect_isa(std::int32_t planned) const {
  require_that(planned == isa_, "a plan runs on another instruction set");
}

}  // namespace quantjit::test

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quantjit::test;
  const auto transcript_on = [&](quantjit::Isa isa) {
    Play play({data, size}, QJ_ISA_REFERENCE + static_cast<std::int32_t>(isa));
    run_script(play);
    std::vector<std::string> transcript = play.transcript();
    transcript.emplace_back("no further result");
    return transcript;
  };
  const std::vector<std::string> expected = transcript_on(quantjit::Isa::reference);
  for (const quantjit::Isa isa : quantjit::available_isas()) {
    if (isa == quantjit::Isa::reference) continue;
    const std::vector<std::string> actual = transcript_on(isa);
    const auto [got, wanted] =
        std::mismatch(actual.begin(), actual.end(), expected.begin(), expected.end());
    if (wanted == expected.end()) continue;
    require_that(false,
                 std::string(isa_name(isa)) + " gives " + *got + ", and the reference " + *wanted);
  }
  return 0;
}
