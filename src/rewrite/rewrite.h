// Makes one model file from others, a few megabytes at a time. These are the commands quantize,
// diff and patch of the tool, and only the tool links them.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace quantjit::rewrite {

/// Told how much more of the `total` is done, and which tensor that belonged to.
using Progress = std::function<void(std::size_t more, std::size_t total, const std::string& name)>;

struct QuantizeRequest {
  std::string in;
  std::string out;
  std::vector<std::string> patterns;  ///< GLOB or GLOB=FORMAT.
  std::vector<std::string> linear_patterns = {};
  /// If it is empty, a table gets 8 unless that would swamp one of its columns.
  std::string bits = {};
  bool tbe = false;
  bool min_error = false;
};

struct QuantizedMatrix {
  std::string name;
  std::vector<std::size_t> shape;
  std::string format;
  std::size_t bytes_before;
  std::size_t bytes_after;
  double relative_error;  ///< In the L2 norm.
  double largest_error;
  /// The column whose error is largest beside its own spread, and that ratio.
  std::pair<std::size_t, double> worst_column;
  /// A table whose name, or a bias beside it, suggests that it is a linear layer's weight.
  bool looks_like_linear = false;
};

struct QuantizeReport {
  std::vector<QuantizedMatrix> tables;
  std::vector<QuantizedMatrix> layers;
  std::vector<std::string> left_in_float;  ///< Tables that int8 would not suit.
  std::size_t tensors_copied = 0;
};

QuantizeReport quantize(const QuantizeRequest& request, const Progress& progress);

struct ChangedTable {
  std::string name;
  std::size_t rows;
  std::size_t changed_rows;
  std::size_t erased_keys;
};

struct Changes {
  std::vector<ChangedTable> tables = {};
  std::vector<std::string> left_out = {};  ///< What differs too, but is not in the delta.
  std::string version = {};                ///< The `rows_version` afterwards.
  std::string written;                     ///< The path of the new file.
};

struct DiffRequest {
  std::string old_path;
  std::string new_path;
  std::string out;
  bool tables_only = false;
};

Changes diff(const DiffRequest& request, const Progress& progress);
/// An empty `out_path` replaces the base.
Changes patch(const std::string& base_path, const std::string& delta_path,
              const std::string& out_path);

}  // namespace quantjit::rewrite
