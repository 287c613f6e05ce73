// Printing. Names come from files, so nothing is printed without being escaped.
#pragma once

#include <string>
#include <vector>

#include "model/access.h"

namespace quantjit::tool {

using Rows = std::vector<std::vector<std::string>>;

/// In aligned columns.
void print_table(const Rows& rows);
/// In ASCII.
void print_json(const model::Json& value);

/// Such as "1.5 GB".
std::string size_text(std::size_t bytes);
/// Such as "30522 x 384".
std::string shape_text(const std::vector<std::size_t>& shape);

/// A line on standard error that is rewritten as work proceeds, if that is a terminal.
class Progress {
 public:
  explicit Progress(std::size_t total);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void advance(std::size_t amount, const std::string& name);

 private:
  std::size_t total_;
  std::size_t done_ = 0;
  bool is_visible_;
};

}  // namespace quantjit::tool
