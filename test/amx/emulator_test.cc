// The emulator against the assembler and against plain arithmetic. On a host with AMX, these tests
// show instead that the hardware agrees with what they expect of the emulator.
#include <csignal>

#include "amx/instruction.h"
#include "amx/tiles.h"
#include "support/expect.h"
#include "support/fuzz.h"

// The bytes that the assembler makes of one instruction. They are followed by zeros.
#define QUANTJIT_ASSEMBLED(text)                                          \
  [] {                                                                    \
    const std::uint8_t* begin = nullptr;                                  \
    const std::uint8_t* end = nullptr;                                    \
    asm(".pushsection .rodata\n1: " text                                  \
        "\n2: .zero 8\n.popsection\nlea 1b(%%rip), %0\nlea 2b(%%rip), %1" \
        : "=r"(begin), "=r"(end));                                        \
    return std::span(begin, end);                                         \
  }()

namespace quantjit::test {
namespace {

using amx::Instruction;
using amx::Operation;

/// Register n holds 1000 * n.
void expect_decoded(std::span<const std::uint8_t> code, Instruction expected) {
  amx::Registers registers{};
  for (std::size_t i = 0; i < registers.size(); ++i) registers[i] = 1000 * i;
  expected.length = code.size();
  EXPECT_EQ(amx::decode(code.data(), registers), expected);
}

TEST(AmxDecoder, ReadsWhatTheAssemblerWrites) {
  expect_decoded(QUANTJIT_ASSEMBLED("tilerelease"), {});
  expect_decoded(QUANTJIT_ASSEMBLED("tilezero %%tmm5"), {.operation = Operation::zero, .tile = 5});
  expect_decoded(QUANTJIT_ASSEMBLED("ldtilecfg -8(%%r13)"),
                 {.operation = Operation::load_configuration, .address = 12'992});
  expect_decoded(QUANTJIT_ASSEMBLED("sttilecfg (%%rsp,%%rcx,2)"),
                 {.operation = Operation::store_configuration, .address = 6000});
  expect_decoded(QUANTJIT_ASSEMBLED("tileloadd 4096(%%r12,%%r11,4), %%tmm7"),
                 {.operation = Operation::load, .tile = 7, .address = 16'096, .stride = 44'000});
  expect_decoded(QUANTJIT_ASSEMBLED("tileloaddt1 16(,%%rdx,1), %%tmm1"),
                 {.operation = Operation::load, .tile = 1, .address = 16, .stride = 2000});
  expect_decoded(QUANTJIT_ASSEMBLED("tilestored %%tmm2, (%%rbp,%%r12,1)"),
                 {.operation = Operation::store, .tile = 2, .address = 5000, .stride = 12'000});
  expect_decoded(QUANTJIT_ASSEMBLED("tdpbusd %%tmm6, %%tmm4, %%tmm3"),
                 {Operation::multiply, 0, 3, 4, 6, false, true});
  for (const auto other :
       {QUANTJIT_ASSEMBLED("ud2"), QUANTJIT_ASSEMBLED("tdpbf16ps %%tmm2, %%tmm1, %%tmm0")})
    EXPECT_FALSE(amx::decode(other.data(), {}));
}

class Tiles : public testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(ask_for_tiles()); }
  void TearDown() override { _tile_release(); }

  std::array<std::uint8_t, 1024> memory{};
};

template <class Left, class Right>
void expect_product(Random& random, void (*multiply)()) {
  const std::size_t height = random.between(1, 16);
  const std::size_t depth = 4 * random.between(1, 16);
  const std::size_t width = random.between(1, 16);
  std::array<Left, 1024> left{};
  std::array<Right, 1024> right{};
  std::array<std::int32_t, 256> sums{};
  for (Left& value : left) value = static_cast<Left>(random.bits());
  for (Right& value : right) value = static_cast<Right>(random.bits());
  std::array expected = sums;
  for (std::size_t i = 0; i < height * width * depth; ++i) {
    const auto [row, column, k] = std::array{i / depth / width, i / depth % width, i % depth};
    expected[16 * row + column] += 2 * left[64 * row + k] * right[k / 4 * 64 + 4 * column + k % 4];
  }
  publish(left.data());
  publish(right.data());
  Shapes(static_cast<std::uint8_t>(height), static_cast<std::uint8_t>(depth),
         static_cast<std::uint8_t>(width))
      .load();
  _tile_loadd(1, left.data(), 64);
  _tile_stream_loadd(2, right.data(), 64);
  multiply();
  multiply();
  _tile_stored(0, sums.data(), 64);
  EXPECT_EQ(sums, expected);
}

TEST_F(Tiles, MultiplyBytesOfEitherSignInEveryShape) {
  for_each_seed(50, [](Random& random) {
    expect_product<std::uint8_t, std::int8_t>(random, [] { _tile_dpbusd(0, 1, 2); });
    expect_product<std::int8_t, std::uint8_t>(random, [] { _tile_dpbsud(0, 1, 2); });
    expect_product<std::int8_t, std::int8_t>(random, [] { _tile_dpbssd(0, 1, 2); });
    expect_product<std::uint8_t, std::uint8_t>(random, [] { _tile_dpbuud(0, 1, 2); });
  });
}

// NOLINTBEGIN(readability-function-cognitive-complexity): GoogleTest's macro has many branches
void expect_death_by(int signal, const std::function<void()>& body) {
  EXPECT_EXIT(body(), testing::KilledBySignal(signal), "");
}
// NOLINTEND(readability-function-cognitive-complexity)

TEST_F(Tiles, RefuseAWrongConfiguration) {
  const std::vector<void (*)(Shapes&)> faults = {
      [](Shapes& s) { s.palette = 2; },      [](Shapes& s) { s.reserved[5] = 1; },
      [](Shapes& s) { s.rows[0] = 17; },     [](Shapes& s) { s.row_bytes[1] = 68; },
      [](Shapes& s) { s.row_bytes[2] = 0; }, [](Shapes& s) { s.row_bytes[8] = s.rows[8] = 4; }};
  for (const auto spoil : faults) {
    Shapes shapes(16, 64, 16);
    spoil(shapes);
    expect_death_by(SIGSEGV, [&] { shapes.load(); });
  }
}

TEST_F(Tiles, RefuseAProductOfShapesThatDoNotMatch) {
  const std::vector<void (*)(Shapes&)> faults = {[](Shapes& s) { s.rows[0] = 15; },
                                                 [](Shapes& s) { s.rows[2] = 15; },
                                                 [](Shapes& s) { s.row_bytes[2] = 60; }};
  for (const auto spoil : faults) {
    Shapes shapes(16, 64, 16);
    spoil(shapes);
    expect_death_by(SIGILL, [&] {
      shapes.load();
      _tile_dpbusd(0, 1, 2);
    });
  }
}

TEST_F(Tiles, RefuseATileThatIsNotConfigured) {
  expect_death_by(SIGILL, [] { _tile_zero(0); });
  expect_death_by(SIGILL, [&] {
    Shapes(16, 64, 16).load();
    _tile_loadd(3, memory.data(), 64);
  });
  expect_death_by(SIGILL, [&] {
    Shapes(16, 64, 16).load();
    _tile_release();
    _tile_stored(0, memory.data(), 64);
  });
}

TEST_F(Tiles, FeelAGuardPage) {
  const GuardedBuffer rows(1023, Edge::back);
  expect_death_by(SIGSEGV, [&] {
    Shapes(16, 64, 16).load();
    _tile_loadd(0, rows.as<char>().data(), 64);
  });
}

}  // namespace
}  // namespace quantjit::test
