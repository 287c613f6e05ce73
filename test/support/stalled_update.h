#pragma once

#include <functional>
#include <future>

#include "rows/live/live_rows.h"

namespace quantjit::test {

/// Keeps an update waiting for a reader, after it has published its overlay and before it has
/// written a byte. So whatever sees the new rows in that time got them from the overlay.
class StalledUpdate {
 public:
  StalledUpdate(const LiveTable& live, const std::function<Status()>& update)
      : reader_(std::in_place, *LiveRows::of(live)),
        outcome_(std::async(std::launch::async, update)) {
    wait_until([&] {
      return LiveRows::Reader(*LiveRows::of(live)).overlay() != nullptr || has_returned();
    });
  }
  ~StalledUpdate() { reader_.reset(); }
  StalledUpdate(const StalledUpdate&) = delete;
  StalledUpdate& operator=(const StalledUpdate&) = delete;

  bool has_returned() const {
    return outcome_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  Status finish() {
    reader_.reset();
    return outcome_.get();
  }

 private:
  std::optional<LiveRows::Reader> reader_;
  std::future<Status> outcome_;
};

}  // namespace quantjit::test
