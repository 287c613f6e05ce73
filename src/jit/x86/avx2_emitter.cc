#include "jit/x86/vector_emitter.h"

namespace quantjit::jit {
namespace {

class Avx2Emitter final : public X86Emitter {
 public:
  explicit Avx2Emitter(const IsaFacts& isa) : X86Emitter(isa) {}

 private:
  /// Calls `move(instruction, offset, size)` on pieces of 8, 4, 2 and 1 bytes.
  template <class Move>
  static void for_byte_pieces(std::size_t bytes, std::array<asmjit::InstId, 4> instructions,
                              Move move) {
    for (std::size_t i = 0, offset = 0; i < 4; ++i) {
      const std::size_t size = std::size_t{8} >> i;
      if ((bytes & size) == 0) continue;
      move(instructions[i], offset, size);
      offset += size;
    }
  }

  void load_odd_size(Vec dst, Mem mem, std::size_t bytes) override {
    namespace I = x86::Inst;
    const Mem rest = mem + (bytes & 16);
    fill(dst, 0.0F);
    for_byte_pieces(bytes, {I::kIdVpinsrq, I::kIdVpinsrd, I::kIdVpinsrw, I::kIdVpinsrb},
                    [&](asmjit::InstId insert, std::size_t offset, std::size_t size) {
                      as_.emit(insert, xmm(dst), xmm(dst), native(rest + offset, size),
                               offset / size);
                    });
    if (bytes < 16) return;
    const x86::Ymm whole = x86::ymm(dst.id);
    as_.vinsertf128(whole, whole, xmm(dst), 1);
    as_.vinsertf128(whole, whole, native(mem, 16), 0);
  }

  void store_odd_size(Mem mem, Vec value, std::size_t bytes) override {
    namespace I = x86::Inst;
    if (bytes > 16) {
      store_bytes(mem, value, 16);
      as_.vextractf128(xmm(value), x86::ymm(value.id), 1);
    }
    const Mem rest = mem + (bytes & 16);
    for_byte_pieces(bytes, {I::kIdVpextrq, I::kIdVpextrd, I::kIdVpextrw, I::kIdVpextrb},
                    [&](asmjit::InstId extract, std::size_t offset, std::size_t size) {
                      as_.emit(extract, native(rest + offset, size), xmm(value), offset / size);
                    });
  }

  void mark_nans(Vec dst, Vec a, Vec b) override {
    const Scope scope(*this);
    const Vec mask = vec();
    as_.vcmpps(full(mask), full(a), full(b), x86::VCmpImm::kUNORD_Q);
    as_.vorps(full(dst), full(dst), full(mask));
  }

  void swap_groups(Vec dst, Vec value, std::size_t /*group*/) override {
    as_.vperm2f128(full(dst), full(value), full(value), 1);
  }

  void narrow(Vec value, std::size_t element_bytes) override {
    as_.emit(element_bytes == 4 ? x86::Inst::kIdVpackusdw : x86::Inst::kIdVpackuswb, full(value),
             full(value), full(value));
    as_.vpermq(full(value), full(value), 0b11'01'10'00);
  }
};

}  // namespace

std::unique_ptr<Emitter> make_avx2_emitter(const IsaFacts& isa) {
  return std::make_unique<Avx2Emitter>(isa);
}

}  // namespace quantjit::jit
