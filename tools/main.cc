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

void add_quantize(CLI::App& app, QuantizeRequest& request) {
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
                   "The bit width of patterns without one. int8_inline is 8 bits with the "
                   "scale and bias inside the codes, for rows of 32 values or more")
      ->check(CLI::IsMember({"8", "int8_inline", "4", "2", "16", "bf16"}))
      ->capture_default_str();
  command->add_flag("--min-error", request.min_error,
                    "Search 4- and 2-bit rows for a smaller error; much slower");
  command->add_flag("--tbe", request.tbe, "Use FBGEMM's table-batched row layout, not PyTorch's");
  command->footer(
      "Example: quantjit quantize model.safetensors small.safetensors -m '*item_emb*=4' -m "
      "'*emb*'");
}

using Paths = std::array<std::string, 3>;

void add_delta_commands(CLI::App& app, Paths& paths) {
  CLI::App* command = app.add_subcommand("diff", "Write the table rows in which two models differ");
  command->add_option("OLD", paths[0], "The model that is being served")->required();
  command->add_option("NEW", paths[1], "The same model with some rows changed")->required();
  command->add_option("DELTA", paths[2], "The file to write")->required();
  command = app.add_subcommand("patch", "Apply a delta to a model file");
  command->add_option("FILE", paths[0], "The model that the delta starts from")->required();
  command->add_option("DELTA", paths[1], "What diff wrote")->required();
  command->add_option("OUT", paths[2], "The file to write; by default FILE is replaced");
}

void add_bench(CLI::App& app, BenchRequest& request, std::size_t& threads) {
  CLI::App* command = app.add_subcommand("bench", "Time a file's tables and layers on this host");
  command->option_defaults()->always_capture_default();
  command->add_option("FILE", request.path, "A model file")->required();
  command->add_option("--batch", request.batch, "Samples in a call")->check(CLI::Range(1, 1 << 20));
  command->add_option("--lookups", request.lookups, "Lookups of each sample in each table")
      ->check(CLI::Range(1, 1 << 20));
  command->add_option("--image", request.image, "The height and width of a convolution's input")
      ->check(CLI::Range(1, 1 << 14));
  command->add_option("--memory", request.memory, "How tables are loaded")
      ->check(CLI::IsMember({"mapped", "huge_pages", "resident"}));
  command->add_option("--seconds", request.seconds, "How long to measure")
      ->check(CLI::Range(0.0, 3600.0));
  command->add_option("-j,--threads", threads, "Threads for each call; 0 for all")
      ->check(CLI::Range(0, 1024));
}

int run(int argc, char** argv) {
  CLI::App app("Prepares and examines models for quantjit's CPU kernels.", "quantjit");
  app.set_version_flag("--version", qj_version());
  app.require_subcommand(1);
  app.footer("Exit status: 0 on success, 1 if the command failed, 2 for bad usage.");
  bool as_json = false;
  std::string path;
  std::vector<std::string> isa_names;
  std::size_t threads = 0;
  QuantizeRequest request{.in = "", .out = "", .patterns = {}};
  app.add_subcommand(
      "info", "Show the CPU, the instruction set chosen and why, and what the system allows");
  app.add_subcommand("inspect", "List a file's tensors, tables and layers")
      ->add_option("FILE", path, "A safetensors file, the index of its shards, or their folder")
      ->required();
  add_quantize(app, request);
  Paths paths;
  add_delta_commands(app, paths);
  BenchRequest timing;
  std::size_t bench_threads = 1;
  add_bench(app, timing, bench_threads);
  app.add_subcommand("selftest", "Check that each instruction set here gives this version's bits")
      ->add_option("--isa", isa_names, "Check only this one. May be repeated");
  for (const char* name : {"quantize", "selftest"}) {
    app.get_subcommand(name)
        ->add_option("-j,--threads", threads, "Threads to use; 0 for all")
        ->check(CLI::Range(0, 1024));
  }
  for (CLI::App* command : app.get_subcommands({}))
    command->add_flag("--json", as_json, "Print the result, or the error, as JSON");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }

  bool passed = true;
  const Status status = guarded([&] {
    unwrap(set_num_threads(app.got_subcommand("bench") ? bench_threads : threads));
    if (app.got_subcommand("info")) info(as_json);
    if (app.got_subcommand("inspect")) inspect(path, as_json);
    if (app.got_subcommand("quantize")) quantize(request, as_json);
    if (app.got_subcommand("diff")) diff(paths[0], paths[1], paths[2], as_json);
    if (app.got_subcommand("patch")) patch(paths[0], paths[1], paths[2], as_json);
    if (app.got_subcommand("bench")) bench(timing, as_json);
    if (app.got_subcommand("selftest")) passed = selftest(isa_names, as_json);
    if (!std::cout.flush()) fail(StatusCode::io_error, "cannot write to standard output");
  });
  if (status.ok()) return passed ? 0 : kFailed;
  if (as_json) print_json({{"error", status.message()}});
  std::cerr << "quantjit: " << status.message() << '\n';
  return kFailed;
}

}  // namespace
}  // namespace quantjit::tool

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size then fails the write, like a full disk.
  return quantjit::tool::run(argc, argv);
}
