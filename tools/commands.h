// The tool's commands. Each prints its result, and throws a Failure if there is none.
#pragma once

#include <string>
#include <vector>

#include <quantjit/embedding_table.h>

#include "rewrite/rewrite.h"

namespace quantjit::tool {

void info(bool as_json);
/// Returns whether every case gave the bits that it should. No names stand for all.
bool selftest(const std::vector<std::string>& isa_names,
              const std::vector<std::string>& device_names, bool as_json);
void inspect(const std::string& path, bool as_json);

void quantize(const rewrite::QuantizeRequest& request, bool as_json);

void diff(const rewrite::DiffRequest& request, bool as_json);
/// An empty `out_path` replaces the base.
void patch(const std::string& base_path, const std::string& delta_path, const std::string& out_path,
           bool as_json);

struct BenchRequest {
  std::string path = {};
  std::size_t batch = 256;
  std::size_t lookups = 20;
  std::vector<std::string> searched;  ///< The tables that get a top-k search instead of lookups.
  std::size_t k = 100;
  std::size_t image = 56;
  std::string memory = "resident";
  double seconds = 2;
};
void bench(const BenchRequest& request, bool as_json);

}  // namespace quantjit::tool
