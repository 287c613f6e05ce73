#include <bit>

#include "jit/x86/vector_emitter.h"

namespace quantjit::jit {
namespace {

class Avx512Emitter final : public X86Emitter {
 public:
  explicit Avx512Emitter(bool has_vnni) : X86Emitter(16, 32, has_vnni) {}

  // Narrow codes are broadcast by the load itself, shifted per lane, and looked up by their four
  // lowest bits, which both masks and converts. Sixteen 4-bit codes fill two words, so even lanes
  // get the first eight and odd lanes the rest.
  Decoder make_decoder(unsigned bits) override {
    if (bits == 8) return {bits, {}};
    const Vec shifts =
        lane_constants([&](std::uint32_t i) { return bits == 4 ? i / 2 * 4 : i * 2; });
    const Vec floats = lane_constants([&](std::uint32_t i) {
      return std::bit_cast<std::uint32_t>(static_cast<float>(i % (1U << bits)));
    });
    if (bits == 2) return {bits, {shifts, floats}};
    const Vec order = lane_constants([](std::uint32_t i) { return i % 8 * 2 + i / 8; });
    return {bits, {shifts, floats, order}};
  }

  void restore_order(const Decoder& decoder, Vec value) override {
    if (decoder.bits == 4) as_.vpermps(full(value), full(decoder.held[2]), full(value));
  }

 private:
  void decode_narrow(const Decoder& decoder, Vec dst, const asmjit::Operand& codes) override {
    const x86::Vec values = full(dst);
    as_.emit(decoder.bits == 4 ? x86::Inst::kIdVpbroadcastq : x86::Inst::kIdVpbroadcastd, values,
             codes);
    as_.vpsrlvd(values, values, full(decoder.held[0]));
    as_.vpermps(values, values, full(decoder.held[1]));
  }

  x86::KReg byte_mask(std::size_t bytes) {
    const std::uint64_t mask = (std::uint64_t{1} << bytes) - 1;
    as_.kmovq(x86::k1, table(std::bit_cast<std::array<std::uint32_t, 2>>(mask)));
    return x86::k1;
  }

  void load_odd_size(Vec dst, Mem mem, std::size_t bytes) override {
    const x86::KReg mask = byte_mask(bytes);
    as_.k(mask).z().vmovdqu8(view(dst, bytes), native(mem));
  }

  void store_odd_size(Mem mem, Vec value, std::size_t bytes) override {
    const x86::KReg mask = byte_mask(bytes);
    as_.k(mask).vmovdqu8(native(mem), view(value, bytes));
  }

  void mark_nans(Vec dst, Vec a, Vec b) override {
    as_.vcmpps(x86::k1, full(a), full(b), x86::VCmpImm::kUNORD_Q);
    as_.k(x86::k1).vpternlogd(full(dst), full(dst), full(dst), 0xff);
  }

  void swap_groups(Vec dst, Vec value, std::size_t group) override {
    as_.vshuff32x4(full(dst), full(value), full(value), group == 8 ? 0b01'00'11'10 : 0b10'11'00'01);
  }

  void narrow(Vec value, std::size_t element_bytes) override {
    as_.emit(element_bytes == 4 ? x86::Inst::kIdVpmovdw : x86::Inst::kIdVpmovwb, half(value),
             full(value));
  }
};

}  // namespace

std::unique_ptr<Emitter> make_avx512_emitter(bool has_vnni) {
  return std::make_unique<Avx512Emitter>(has_vnni);
}

}  // namespace quantjit::jit
