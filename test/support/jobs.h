// One ready-made job per operator, for tests of how all operators behave in a process.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <quantjit/executor.h>
#include <quantjit/isa.h>

namespace quantjit::test {

/// A plan with its inputs. Threads may share it.
struct Job {
  IsaChoice isa;
  std::size_t out_size = 0;
  std::function<Status(std::span<float> out, Executor*)> run;
  /// Always fails.
  std::function<Status(std::span<float> out, Executor*)> run_malformed;

  std::vector<float> result(Executor* executor = nullptr) const;
};

struct JobSpec {
  std::size_t shape = 0;  ///< Different numbers give different kernels.
  bool large = false;     ///< Enough work for an executor to get several tasks.
  std::optional<Isa> isa = {};
};

struct Operator {
  std::string name;
  /// Fails as the operator's `create` does.
  Result<Job> (*make)(const JobSpec&);
};

std::vector<Operator> operators();

}  // namespace quantjit::test
