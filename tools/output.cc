#include "output.h"

#include <unistd.h>

#include <array>
#include <cstdio>
#include <iostream>

namespace quantjit::tool {

void print_table(const Rows& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], std::min<std::size_t>(model::escaped(row[i]).size(), 80));
  }
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string cell = model::escaped(row[i]);
      line += cell + std::string(2 + widths[i] - std::min(widths[i], cell.size()), ' ');
    }
    std::cout << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  }
}

void print_json(const model::Json& value) {
  std::cout << value.dump(2, ' ', true, model::Json::error_handler_t::replace) << '\n';
}

std::string size_text(std::size_t bytes) {
  if (bytes < 1000) return concat(bytes, " B");
  constexpr std::array kUnits = {"kB", "MB", "GB", "TB"};
  std::size_t unit = 0;
  for (; bytes >= 1'000'000 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  const std::size_t tenths = (bytes + 50) / 100;
  return concat(tenths / 10, ".", tenths % 10, " ", kUnits[unit]);
}

std::string shape_text(const std::vector<std::size_t>& shape) {
  std::string text;
  for (const std::size_t size : shape) text += concat(text.empty() ? "" : " x ", size);
  return text.empty() ? "scalar" : text;
}

Progress::Progress(std::size_t total)
    : total_(std::max<std::size_t>(total, 1)), is_visible_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (is_visible_) std::cerr << "\r\033[K";
}

void Progress::advance(std::size_t amount, const std::string& name) {
  done_ += amount;
  if (is_visible_)
    std::cerr << concat("\r\033[K", 100 * done_ / total_, "% of ", size_text(total_), "  ",
                        model::escaped(name).substr(0, 55));
}

}  // namespace quantjit::tool
