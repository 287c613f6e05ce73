#include <bit>

#include "jit/x86/vector_emitter.h"

namespace quantjit::jit {
namespace {

class Avx512Emitter final : public X86Emitter {
 public:
  explicit Avx512Emitter(const IsaFacts& isa) : X86Emitter(isa) {}

 private:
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

std::unique_ptr<Emitter> make_avx512_emitter(const IsaFacts& isa) {
  return std::make_unique<Avx512Emitter>(isa);
}

}  // namespace quantjit::jit
