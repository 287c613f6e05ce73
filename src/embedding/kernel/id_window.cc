#include "embedding/kernel/id_window.h"

namespace quantjit::jit {
namespace {

constexpr std::size_t kIdsPerFilling = 32;
static_assert(2 * (2 * kMostRowsAheadOfIds + kIdsPerFilling) <= kIdWindowSize,
              "a window that restarts must have at least half its room left");

}  // namespace

IdWindow::IdWindow(Emitter& e, const LookupSpec& spec, const Registers& registers,
                   std::size_t reach)
    : e_(e),
      spec_(spec),
      r_(registers),
      reach_(reach),
      ids_(e.arg(offsetof(LookupArgs, indices))),
      divisor_(e.hoist(e.arg(offsetof(LookupArgs, table.index_limit)))),
      reciprocal_(e.hoist(e.arg(offsetof(LookupArgs, reciprocal)))),
      start_(e.local()),
      filled_(e.local()),
      next_filling_(e.local()),
      saved_position_(e.local()) {
  if (spec.has_keys) request_ = {e.local(), e.local(), e.local()};
  restart();
  fill();
}

void IdWindow::keep_filled() {
  const Label ready = e_.label();
  e_.jump_if(r_.position, Cond::above_equal, next_filling_, e_.out_of_line([this, ready] {
    const Label has_room = e_.label();
    e_.mov(r_.scratch, r_.position);
    e_.sub(r_.scratch, start_);
    e_.jump_if(r_.scratch, Cond::below_equal, kIdWindowSize - reach_ - kIdsPerFilling, has_room);
    restart();
    e_.bind(has_room);
    fill();
    e_.jump(ready);
  }));
  e_.bind(ready);
}

void IdWindow::rewind() {
  const Label done = e_.label();
  e_.jump_if(r_.position, Cond::below, start_, e_.out_of_line([this, done] {
    e_.store(next_filling_, r_.position);
    e_.jump(done);
  }));
  e_.bind(done);
}

void IdWindow::restart() {
  e_.store(start_, r_.position);
  e_.store(filled_, r_.position);
  e_.mov(r_.indices, r_.position);
  e_.apply(IntOp::mul, r_.indices, -std::int64_t{sizeof(std::uint64_t)});
  e_.add(r_.indices, e_.arg(offsetof(LookupArgs, id_window)));
}

// All registers are taken, so this borrows the one that holds the position, and restores it.
void IdWindow::fill() {
  const Label done = e_.label();
  e_.store(saved_position_, r_.position);
  e_.address(r_.scratch, at(r_.position) + kIdsPerFilling);
  e_.store(next_filling_, r_.scratch);
  e_.add(r_.scratch, reach_);
  e_.apply(IntOp::min, r_.scratch, e_.arg(offsetof(LookupArgs, end)));
  e_.mov(r_.position, filled_);
  e_.jump_if(r_.position, Cond::above_equal, r_.scratch, done);
  e_.store(filled_, r_.scratch);
  if (spec_.has_keys) {
    translate_keys();
  } else {
    store_remainders();
  }
  e_.bind(done);
  e_.mov(r_.position, saved_position_);
}

void IdWindow::translate_keys() {
  e_.store(request_[0], r_.position);
  e_.store(request_[1], r_.scratch);
  e_.address(r_.scratch, at(r_.indices, r_.position, sizeof(std::uint64_t)));
  e_.store(request_[2], r_.scratch);
  e_.call(e_.arg(offsetof(LookupArgs, translate)), request_[0]);
}

void IdWindow::store_remainders() {
  const Label top = e_.label();
  e_.bind(top);
  store_remainder();
  e_.add(r_.position, 1);
  e_.jump_if(r_.position, Cond::below, filled_, top);
}

/// As Modulus::reduce does.
void IdWindow::store_remainder() {
  const Gp id = r_.scratch;
  const Label reduced = e_.label();
  const auto load_id = [&](Gp dst) {
    e_.mov(dst, ids_);
    e_.load(dst, at(dst, r_.position, size_of(*spec_.index_type)), *spec_.index_type);
  };
  const auto bring_below_divisor = [&] {
    e_.mov(r_.spare, id);
    e_.sub(r_.spare, divisor_);
    e_.apply(IntOp::min, id, r_.spare);
  };
  load_id(id);
  if (spec_.rules.prunes_minus_one) e_.jump_if(id, Cond::equal, -1, reduced);
  e_.mov(r_.spare, id);
  e_.apply(IntOp::mul_high, r_.spare, reciprocal_);
  e_.apply(IntOp::mul, r_.spare, divisor_);
  e_.sub(id, r_.spare);
  bring_below_divisor();
  if (spec_.rules.ids == IdMapping::signed_modulo) {
    load_id(r_.spare);
    e_.apply(IntOp::shift_right, r_.spare, 63);
    e_.apply(IntOp::mul, r_.spare, e_.arg(offsetof(LookupArgs, correction)));
    e_.add(id, r_.spare);
    bring_below_divisor();
  }
  e_.bind(reduced);
  e_.store(at(r_.indices, r_.position, sizeof(std::uint64_t)), id);
}

}  // namespace quantjit::jit
