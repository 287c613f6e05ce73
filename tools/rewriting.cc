// The reports of the commands that write a model file.
#include <filesystem>
#include <iomanip>
#include <sstream>

#include "commands.h"
#include "output.h"

namespace quantjit::tool {
namespace {

std::string three_digits(double value) {
  std::ostringstream text;
  text << std::setprecision(3) << value;
  return text.str();
}

/// Describes one table or layer both ways: it adds a row, and returns the same as JSON.
model::Json describe(const rewrite::QuantizedMatrix& matrix, const char* kind, Rows& rows) {
  const auto [column, share] = matrix.worst_column;
  rows.push_back({matrix.name, kind, shape_text(matrix.shape), matrix.format,
                  size_text(matrix.bytes_before), size_text(matrix.bytes_after),
                  three_digits(100 * matrix.relative_error) + "%",
                  three_digits(matrix.largest_error),
                  concat(column, ": ", three_digits(100 * share), "% of its spread")});
  return {{"name", matrix.name},
          {"shape", matrix.shape},
          {"format", matrix.format},
          {"bytes_before", matrix.bytes_before},
          {"bytes_after", matrix.bytes_after},
          {"relative_error", matrix.relative_error},
          {"largest_error", matrix.largest_error},
          {"worst_column", column},
          {"worst_column_error", share}};
}

std::vector<std::string> notes_on(const rewrite::QuantizeReport& report) {
  std::vector<std::string> notes;
  for (const rewrite::QuantizedMatrix& table : report.tables) {
    if (!table.looks_like_linear) continue;
    notes.push_back(concat("Note: ", table.name,
                           " is now an embedding table. If it is the weight of "
                           "a linear layer, match it with --linear instead."));
  }
  for (const std::string& name : report.left_in_float) {
    notes.push_back(concat("Note: ", name,
                           " stays float, since int8 would swamp one of its columns. To quantize "
                           "it anyway, give a bit width."));
  }
  return notes;
}

void print_changes(const rewrite::Changes& changes, bool as_json) {
  const std::size_t bytes = std::filesystem::file_size(changes.written);
  model::Json list = model::Json::array();
  Rows rows = {{"table", "rows", "changed", "erased"}};
  for (const rewrite::ChangedTable& table : changes.tables) {
    list.push_back({{"name", table.name},
                    {"rows", table.rows},
                    {"changed_rows", table.changed_rows},
                    {"erased_keys", table.erased_keys}});
    rows.push_back(
        {table.name, concat(table.rows), concat(table.changed_rows), concat(table.erased_keys)});
  }
  if (as_json) {
    return print_json({{"tables", list},
                       {"left_out", changes.left_out},
                       {"rows_version", changes.version},
                       {"bytes", bytes}});
  }
  print_table(rows);
  for (const std::string& name : changes.left_out) print_table({{"Left out: " + name}});
  print_table(
      {{concat("Wrote ", size_text(bytes), ", for the rows' version ", changes.version, ".")}});
}

/// Returns `work(progress)`, and takes the line of progress away again.
template <class Work>
auto with_progress(const Work& work) {
  std::optional<Progress> line;
  return work([&](std::size_t more, std::size_t total, const std::string& name) {
    (line ? *line : line.emplace(total)).advance(more, name);
  });
}

}  // namespace

void quantize(const rewrite::QuantizeRequest& request, bool as_json) {
  const rewrite::QuantizeReport report =
      with_progress([&](const auto& progress) { return rewrite::quantize(request, progress); });
  const std::size_t size = std::filesystem::file_size(request.out);
  model::Json result = {{"tables", model::Json::array()},
                        {"linear_layers", model::Json::array()},
                        {"notes", notes_on(report)},
                        {"tensors_copied", report.tensors_copied},
                        {"bytes", size}};
  Rows rows = {{"name", "stored as", "shape", "format", "before", "after", "relative error",
                "largest error", "worst column"}};
  for (const auto& table : report.tables)
    result["tables"].push_back(describe(table, "embedding table", rows));
  for (const auto& layer : report.layers)
    result["linear_layers"].push_back(describe(layer, "linear layer", rows));
  if (as_json) return print_json(result);
  print_table(rows);
  print_table({{concat("Wrote ", size_text(size), ", with ", report.tensors_copied,
                       " other tensors unchanged.")}});
  for (const std::string& note : notes_on(report)) print_table({{note}});
}

void diff(const rewrite::DiffRequest& request, bool as_json) {
  print_changes(
      with_progress([&](const auto& progress) { return rewrite::diff(request, progress); }),
      as_json);
}

void patch(const std::string& base_path, const std::string& delta_path, const std::string& out_path,
           bool as_json) {
  print_changes(rewrite::patch(base_path, delta_path, out_path), as_json);
}

}  // namespace quantjit::tool
