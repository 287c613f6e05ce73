#include <CLI/CLI.hpp>

#include <array>
#include <csignal>
#include <iostream>

#include <quantjit/c_api.h>

#include "commands.h"
#include "output.h"

namespace quantjit::tool {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

void add_quantize(CLI::App& app, rewrite::QuantizeRequest& request) {
  CLI::App* command = app.add_subcommand(
      "quantize", "Turn a checkpoint's embedding weights into tables, and copy the rest");
  command
      ->add_option("IN", request.in, "A safetensors file, the index of its shards, or their folder")
      ->required();
  command->add_option("OUT", request.out, "The model file to write")->required();
  command
      ->add_option("-m,--match", request.patterns,
                   "Which float matrices become embedding tables, as a shell pattern, with a bit "
                   "width of their "
                   "own if given. May be repeated; the first match counts. The default is *[Ee]mb*")
      ->type_name("PATTERN[=BITS]")
      ->allow_extra_args(false);
  command
      ->add_option("-l,--linear", request.linear_patterns,
                   "Which NAME.weight matrices become linear layers, each with its NAME.bias. The "
                   "format is 8 (the default), balanced, fast, 4, 16 or bf16. May be repeated")
      ->type_name("PATTERN[=FORMAT]")
      ->allow_extra_args(false);
  command
      ->add_option("-b,--bits", request.bits,
                   "The bit width of patterns without one. The default is 8, but a table stays "
                   "float if that would swamp one of its columns. int8_inline is 8 bits with the "
                   "scale and bias inside the codes, for rows of 32 values or more")
      ->check(CLI::IsMember(
          {"8", "int8_inline", "4", "2", "16", "bf16", "float8_e4m3", "float8_e5m2"}));
  command->add_flag("--min-error", request.min_error,
                    "Search 4- and 2-bit rows for a smaller error; much slower");
  command->add_flag("--tbe", request.tbe, "Use FBGEMM's table-batched row layout, not PyTorch's");
  command->footer(
      "Example: quantjit quantize model.safetensors small.safetensors -m '*item_emb*=4' -m "
      "'*emb*'");
}

using Paths = std::array<std::string, 3>;

void add_delta_commands(CLI::App& app, Paths& paths, bool& tables_only) {
  CLI::App* command = app.add_subcommand("diff", "Write the table rows in which two models differ");
  command->add_option("OLD", paths[0], "The model that is being served")->required();
  command->add_option("NEW", paths[1], "The same model with some rows changed")->required();
  command->add_option("DELTA", paths[2], "The file to write")->required();
  command->add_flag("--tables-only", tables_only,
                    "Leave out all else that differs, such as retrained dense layers, and list it");
  command = app.add_subcommand("patch", "Apply a delta to a model file");
  command->add_option("FILE", paths[0], "The model that the delta starts from")->required();
  command->add_option("DELTA", paths[1], "What diff or a DeltaWriter wrote")->required();
  command->add_option("OUT", paths[2], "The file to write; by default FILE is replaced");
}

void add_bench(CLI::App& app, BenchRequest& request, std::size_t& threads) {
  CLI::App* command = app.add_subcommand("bench", "Time a file's tables and layers on this host");
  command->option_defaults()->always_capture_default();
  command->add_option("FILE", request.path, "A model file")->required();
  command->add_option("--batch", request.batch, "Samples in a call")->check(CLI::Range(1, 1 << 20));
  command->add_option("--lookups", request.lookups, "Lookups of each sample in each table")
      ->check(CLI::Range(1, 1 << 20));
  command
      ->add_option("--search", request.searched,
                   "Time a top-k search in this table instead of lookups. May be repeated")
      ->allow_extra_args(false);
  command->add_option("-k", request.k, "Results of each search")
      ->check(CLI::Range(std::size_t{1}, TopK::kLargestK));
  command->add_option("--image", request.image, "The height and width of a convolution's input")
      ->check(CLI::Range(1, 1 << 14));
  command->add_option("--memory", request.memory, "How tables are loaded")
      ->check(CLI::IsMember({"mapped", "huge_pages", "resident"}));
  command->add_option("--seconds", request.seconds, "How long to measure")
      ->check(CLI::Range(0.0, 3600.0));
  command->add_option("-j,--threads", threads, "Threads for each call; 0 for all")
      ->check(CLI::Range(0, 1024));
}

/// What the command line says. Each command reads its own members.
struct Arguments {
  bool as_json = false;
  bool tables_only = false;
  std::size_t threads = 0;
  std::size_t bench_threads = 1;
  Paths paths;
  std::vector<std::string> isa_names;
  std::vector<std::string> device_names;
  rewrite::QuantizeRequest quantizing{.in = "", .out = "", .patterns = {}};
  BenchRequest timing;
};

void add_commands(CLI::App& app, Arguments& given) {
  app.add_subcommand(
      "info", "Show the CPU, the instruction set chosen and why, and what the system allows");
  app.add_subcommand("inspect", "List a file's tensors, tables and layers")
      ->add_option("FILE", given.paths[0],
                   "A safetensors file, the index of its shards, or their folder")
      ->required();
  add_quantize(app, given.quantizing);
  add_delta_commands(app, given.paths, given.tables_only);
  add_bench(app, given.timing, given.bench_threads);
  app.add_subcommand("selftest",
                     "Check that each instruction set and GPU here gives this version's bits")
      ->add_option("--isa", given.isa_names, "Check only this one. May be repeated");
  app.get_subcommand("selftest")
      ->add_option("--device", given.device_names,
                   "Check the CPU and only this GPU, such as cuda:1. May be repeated");
  for (const char* name : {"quantize", "selftest"}) {
    app.get_subcommand(name)
        ->add_option("-j,--threads", given.threads, "Threads to use; 0 for all")
        ->check(CLI::Range(0, 1024));
  }
  for (CLI::App* command : app.get_subcommands({}))
    command->add_flag("--json", given.as_json, "Print the result, or the error, as JSON");
}

/// Returns false for a selftest that has found a fault.
bool run_command(const std::string& command, const Arguments& given) {
  const Paths& paths = given.paths;
  unwrap(set_num_threads(command == "bench" ? given.bench_threads : given.threads));
  if (command == "info") info(given.as_json);
  if (command == "inspect") inspect(paths[0], given.as_json);
  if (command == "quantize") quantize(given.quantizing, given.as_json);
  if (command == "diff") diff({paths[0], paths[1], paths[2], given.tables_only}, given.as_json);
  if (command == "patch") patch(paths[0], paths[1], paths[2], given.as_json);
  if (command == "bench") bench(given.timing, given.as_json);
  const bool passed =
      command != "selftest" || selftest(given.isa_names, given.device_names, given.as_json);
  if (!std::cout.flush()) fail(StatusCode::io_error, "cannot write to standard output");
  return passed;
}

int run(int argc, char** argv) {
  CLI::App app("Prepares and examines models for quantjit's kernels.", "quantjit");
  app.set_version_flag("--version", qj_version());
  app.require_subcommand(1);
  app.footer("Exit status: 0 on success, 1 if the command failed, 2 for bad usage.");
  Arguments given;
  add_commands(app, given);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }

  const Result<bool> passed =
      guarded([&] { return run_command(app.get_subcommands()[0]->get_name(), given); });
  if (passed.ok()) return *passed ? 0 : kFailed;
  if (given.as_json) print_json({{"error", passed.status().message()}});
  std::cerr << "quantjit: " << passed.status().message() << '\n';
  return kFailed;
}

}  // namespace
}  // namespace quantjit::tool

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size then fails the write, like a full disk.
  return quantjit::tool::run(argc, argv);
}
