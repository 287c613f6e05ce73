// One call of a file's table or layer on random inputs, for `quantjit bench` to time.
#pragma once

#include <functional>
#include <optional>

#include <quantjit/model_file.h>

#include "commands.h"

namespace quantjit::tool {

struct Workload {
  std::string name;
  std::string kind;
  Isa isa;
  std::function<void()> run;
  /// Draws new indices, since rows that were just read would come from the caches.
  std::function<void()> prepare = [] {};
  std::optional<EmbeddingTable> table = {};
};

/// One for each table and layer, or for each float matrix if the file has neither.
std::vector<Workload> workloads_of(const ModelFile& file, const BenchRequest& request);

/// The plain matrices, and the layers that are rebuilt from a tied weight.
std::vector<std::string> untimed_layers(const ModelFile& file, const std::vector<Workload>& timed);

}  // namespace quantjit::tool
