// Mutates safetensors files so that they mostly still parse.
#include <array>
#include <bit>
#include <cstring>
#include <random>
#include <string>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace quantjit::test {
namespace {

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
