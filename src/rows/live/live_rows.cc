#include "rows/live/live_rows.h"

#include <pthread.h>

#include <cstring>
#include <set>

#include "base/checks.h"
#include "base/cpu_facts.h"
#include "base/pages.h"
#include "rows/row_digest.h"
#include "rows/whole_table_pass.h"

namespace quantjit {

/// Knows all live tables, so that a fork can wait for their updates. The child then gets whole
/// rows, free locks, and no count of readers that it does not have.
class LiveRegistry {
 public:
  static void add(LiveRows* rows) {
    const std::lock_guard guard(lock);
    if (tables == nullptr) tables = new std::set<LiveRows*>;
    tables->insert(rows);
  }

  static void remove(LiveRows* rows) {
    const std::lock_guard guard(lock);
    tables->erase(rows);
    if (tables->empty()) delete std::exchange(tables, nullptr);
  }

  static void before_fork() {
    lock.lock();
    for_each([](LiveRows& rows) { rows.storing_.lock(); });
  }

  static void in_parent() {
    for_each([](LiveRows& rows) { rows.storing_.unlock(); });
    lock.unlock();
  }

  static void in_child() {
    for_each([](LiveRows& rows) {
      rows.writers_.reset();
      rows.storing_.reset();
      rows.readers_.reset();
    });
    lock.reset();
  }

 private:
  static void for_each(void (*visit)(LiveRows&)) {
    if (tables == nullptr) return;
    for (LiveRows* rows : *tables) visit(*rows);
  }

  // Neither has a destructor, so tables may live in global objects.
  static inline constinit TicketLock lock;
  static inline constinit std::set<LiveRows*>* tables = nullptr;
};

namespace {

[[gnu::constructor(101)]] void watch_forks_for_live_rows() {
  pthread_atfork(LiveRegistry::before_fork, LiveRegistry::in_parent, LiveRegistry::in_child);
}

constexpr std::size_t kRowsPerRound = OverlayBuilder::kMostRows;
constexpr std::size_t kWritesAhead = 16;

/// A little padding aligns the rows and is kept. A lot means a slice of some larger matrix.
ref::RowGeometry live_geometry(const TableSpec& spec) {
  ref::RowGeometry row = ref::geometry_of(spec);
  if (row.stride - row.row_bytes > std::max(row.row_bytes, 2 * kCacheLine))
    row.stride = row.row_bytes;
  return row;
}

}  // namespace

RowChange::RowChange(std::vector<std::uint64_t> row_numbers, const std::uint8_t* first_row,
                     std::size_t row_stride, std::size_t erased)
    : numbers(std::move(row_numbers)),
      stored(numbers.size() - erased),
      rows(first_row),
      stride(row_stride),
      overlays{OverlayBuilder(std::min(numbers.size(), kRowsPerRound)),
               OverlayBuilder(numbers.size() > kRowsPerRound ? kRowsPerRound : 0)} {}

LiveRows* LiveRows::of(const EmbeddingTable& table) {
  return table.is_live() ? static_cast<LiveRows*>(const_cast<void*>(table.owner_.get())) : nullptr;
}

LiveTable LiveRows::handle_of(const EmbeddingTable& table) {
  require(table.is_live(), "the table is not live");
  return LiveTable(table);
}

std::unique_lock<TicketLock> LiveRows::hold(const EmbeddingTable& table) {
  LiveRows* rows = of(table);
  return rows == nullptr ? std::unique_lock<TicketLock>() : std::unique_lock(rows->writers_);
}

LiveTable LiveRows::copy_of(const EmbeddingTable& table) {
  const ref::RowGeometry row = live_geometry(table.spec());
  TableSpec spec = table.spec();
  const std::size_t old_stride = std::exchange(spec.row_stride, row.stride);
  const std::shared_ptr<std::uint8_t> memory = allocate_pages(spec.rows * row.stride);
  {
    const auto held = hold(table);
    const WholeTablePass pass(table);
    for (std::size_t i = 0; i < spec.rows; ++i)
      std::memcpy(memory.get() + i * row.stride, &table.packed()[i * old_stride], row.row_bytes);
  }
  return taking_over({{memory.get(), spec.rows * row.stride}, spec, memory});
}

LiveTable LiveRows::taking_over(const EmbeddingTable& table) {
  std::shared_ptr<std::uint8_t> memory(table.owner_,
                                       const_cast<std::uint8_t*>(table.packed().data()));
  EmbeddingTable live(table.packed(), table.spec(),
                      std::make_shared<LiveRows>(std::move(memory), table.spec()));
  live.is_live_ = true;
  return LiveTable(live);
}

EmbeddingTable LiveRows::keyed_table(std::shared_ptr<LiveRows> rows, const TableSpec& spec) {
  EmbeddingTable keyed({}, spec, std::move(rows));
  keyed.is_live_ = keyed.is_keyed_ = true;
  return keyed;
}

LiveRows::LiveRows(std::shared_ptr<std::uint8_t> memory, const TableSpec& spec)
    : row_(ref::geometry_of(spec)), row_count_(spec.rows), memory_(std::move(memory)) {
  LiveRegistry::add(this);
}

LiveRows::~LiveRows() { LiveRegistry::remove(this); }

void LiveRows::apply(RowChange& change) {
  const std::lock_guard held(writers_);
  const auto whole = keep_from_forking();
  make_room(change);
  store(change);
}

// Publishing the next round's overlay withdraws this round's, so a round waits only once.
void LiveRows::store(RowChange& change) noexcept {
  const std::size_t count = change.numbers.size();
  const auto table = reinterpret_cast<std::uintptr_t>(memory_.get());
  for (std::size_t begin = 0; begin < count; begin += kRowsPerRound) {
    const std::size_t end = std::min(count, begin + kRowsPerRound);
    OverlayBuilder& builder = change.overlays[begin / kRowsPerRound % 2];
    builder.clear();
    for (std::size_t i = begin; i < end; ++i)
      builder.add(change.numbers[i], reinterpret_cast<std::uintptr_t>(change.row(i)) - table);
    publish(&builder.overlay());
    write_rows(change, begin, end);
  }
  if (count != 0) publish(nullptr);
}

void LiveRows::publish(const ref::Overlay* overlay) {
  overlay_ = overlay;
  readers_.wait_for_earlier_readers();
}

void LiveRows::write_rows(const RowChange& change, std::size_t begin, std::size_t end) {
  for (std::size_t i = begin; i < end; ++i) {
    const std::uint8_t* later = row(change.numbers[std::min(i + kWritesAhead, end - 1)]);
    __builtin_prefetch(later, 1);
    __builtin_prefetch(later + std::min(row_.row_bytes - 1, kCacheLine), 1);
    note_change(change.numbers[i], row(change.numbers[i]), change.row(i));
    std::memcpy(row(change.numbers[i]), change.row(i), row_.row_bytes);
  }
}

std::uint64_t LiveRows::digest_of(std::uint64_t number, const std::uint8_t* values) const {
  return values == nullptr ? 0 : row_digest(number, {values, row_.row_bytes});
}

std::uint64_t LiveRows::sum_digests() const {
  std::uint64_t sum = format_digest(row_);
  for (std::size_t i = 0; i < row_count_; ++i) sum += digest_of(i, row(i));
  return sum;
}

std::uint64_t LiveRows::digest() {
  if (!digest_) {
    const std::uint64_t sum = sum_digests();
    const auto whole = keep_from_forking();
    digest_ = sum;
  }
  return *digest_;
}

std::uint64_t LiveRows::digest_after(const RowChange& change) {
  std::uint64_t sum = digest();
  for (std::size_t i = 0; i < change.numbers.size(); ++i) {
    const std::uint64_t number = change.numbers[i];
    sum += digest_of(number, change.row(i)) - digest_of(number, find(number));
  }
  return sum;
}

}  // namespace quantjit
