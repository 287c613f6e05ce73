#include "jit/emitter.h"

#include <bit>

#include "base/error.h"

namespace quantjit::jit {

std::size_t Emitter::take(Pool pool, std::size_t capacity, const char* what) {
  if (taken_[pool] == capacity) fail(StatusCode::internal, "a generator ran out of ", what);
  return taken_[pool]++;
}

Gp Emitter::gp() { return {target_.gps[take(kGps, target_.gps.size(), "integer registers")]}; }

Gp Emitter::gp(Operand value) {
  const Gp reg = gp();
  mov(reg, value);
  return reg;
}

Vec Emitter::vec() {
  return {static_cast<unsigned>(take(kVecs, isa().vector_registers, "vector registers"))};
}

std::vector<Vec> Emitter::vecs(std::size_t count) {
  std::vector<Vec> registers(count);
  for (Vec& reg : registers) reg = vec();
  return registers;
}

Mem Emitter::local() { return at(target_.stack) + 8 * take(kSlots, kLocals, "stack slots"); }

Label Emitter::out_of_line(std::function<void()> body) {
  out_of_line_.push_back({label(), taken_, std::move(body)});
  return out_of_line_.back().start;
}

void Emitter::repeat(std::size_t count, const std::function<void()>& body) {
  if (count == 0) return;
  const Scope scope(*this);
  if (count == 1) return body();
  const Gp left = gp(count);
  const Label top = label();
  bind(top);
  body();
  sub(left, 1);
  jump_if(left, Cond::not_equal, 0, top);
}

void Emitter::for_pieces(std::size_t total, std::size_t size,
                         const std::function<void(std::size_t)>& body) {
  repeat(total / size, [&] { body(size); });
  if (total % size != 0) repeat(1, [&] { body(total % size); });
}

void Emitter::fill(Vec dst, float value) {
  fill(dst, std::array{std::bit_cast<std::uint32_t>(value)});
}

Vec Emitter::constant(float value) {
  const Vec reg = vec();
  fill(reg, value);
  return reg;
}

Code Emitter::finish() {
  while (!out_of_line_.empty()) {  // A body may add more.
    for (const Deferred& deferred : std::exchange(out_of_line_, {})) {
      taken_ = deferred.taken;
      bind(deferred.start);
      deferred.body();
    }
  }
  return assemble();
}

}  // namespace quantjit::jit
