#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <unordered_map>

namespace quantjit {

/// Finds any value that somebody still holds, and itself holds the newest few. It takes no lock.
template <class Value, std::size_t kRetained>
class RecentCache {
 public:
  std::shared_ptr<const Value> find(const std::string& key) const {
    const auto found = alive_.find(key);
    return found == alive_.end() ? nullptr : found->second.lock();
  }

  void insert(const std::string& key, const std::shared_ptr<const Value>& value) {
    if (alive_.size() >= sweep_at_) {
      std::erase_if(alive_, [](const auto& entry) { return entry.second.expired(); });
      sweep_at_ = 2 * alive_.size() + kRetained;
    }
    alive_[key] = value;
    newest_[inserted_++ % kRetained] = value;
  }

 private:
  std::unordered_map<std::string, std::weak_ptr<const Value>> alive_;
  std::array<std::shared_ptr<const Value>, kRetained> newest_;
  std::size_t inserted_ = 0;
  std::size_t sweep_at_ = 0;
};

}  // namespace quantjit
