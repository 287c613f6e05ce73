#include <quantjit/top_k.h>

#include <limits>

#include "base/plan_access.h"
#include "jit/isa_choice.h"
#include "top_k/engine.h"

namespace quantjit {
namespace {

SearchDesc checked_search(const EmbeddingTable& table, const TopKOptions& options) {
  validate(options);
  require(table.spec().rows <= std::numeric_limits<std::uint32_t>::max(), "the table has ",
          table.spec().rows, " rows, but a search takes fewer than 2^32");
  return {table.is_pinned() ? table : unwrap(table.to(options.device)),
          ref::geometry_of(table.spec())};
}

std::size_t checked_allow_stride(std::size_t rows, std::size_t batch,
                                 const TopKRunOptions& options) {
  require_enum(options.allow_format, "allow_format");
  require_valid(options.allow, "allow");
  const std::size_t size = options.allow.size();
  const std::size_t mask = options.allow_format == MaskFormat::bits ? ceil_div(rows, 8) : rows;
  if (size == 0 || size == mask) return 0;
  require(size == checked_product(batch, mask, "allow"), "allow has ", size, " bytes, but ", rows,
          " rows need ", mask, ", or that many for each of the ", batch, " queries");
  return mask;
}

void check_allowed_keys(bool is_keyed, std::size_t batch, const TopKRunOptions& options) {
  require(!is_keyed || options.allow.empty(),
          "a keyed table has no row numbers for a mask; allow its keys instead");
  if (!options.allow_keys) return;
  require(is_keyed,
          "keys are allowed, but the table is not keyed; give a mask of its rows instead");
  require_enum(options.allow_keys->type(), "the type of allow_keys");
  require_valid(*options.allow_keys, "allow_keys");
  require(options.allow_keys->size() <= std::numeric_limits<std::uint32_t>::max(),
          "allow_keys has 2^32 elements or more");
  require(!options.allows_keys_per_query || batch == 0 || options.allow_keys->size() % batch == 0,
          "allow_keys has ", options.allow_keys->size(), " elements, which do not make ", batch,
          " equally long lists");
}

void check_exclusions(std::size_t batch, const TopKRunOptions& options) {
  require_enum(options.exclude.type(), "the type of exclude");
  require_enum(options.exclude_offsets.type(), "the type of exclude_offsets");
  require_valid(options.exclude, "exclude");
  require_valid(options.exclude_offsets, "exclude_offsets");
  const std::size_t offsets = options.exclude_offsets.size();
  require(offsets == 0 || offsets == batch || offsets == batch + 1, "exclude_offsets has ", offsets,
          " elements, but there are ", batch, " queries");
  require(offsets != 0 || batch == 0 || options.exclude.size() % batch == 0, "exclude has ",
          options.exclude.size(), " elements, which do not make ", batch, " equally long lists");
}

void require_apart_from_inputs(ByteRange written, const SearchDesc& desc, ByteRange queries,
                               const TopKRunOptions& options, const char* what) {
  for (const ByteRange input :
       {queries, ByteRange(options.allow), ByteRange(options.exclude),
        ByteRange(options.exclude_offsets), ByteRange(options.allow_keys.value_or(IndexSpan())),
        ByteRange(desc.table.packed())})
    require(!written.overlaps(input), what, " overlaps an input or the table");
}

SearchShape shape_of(std::size_t batch, std::size_t k, const TopKRunOptions& options) {
  const std::size_t keys = std::min(options.allow_keys.value_or(IndexSpan()).size(), kMaxSize);
  return {batch, std::min(k, TopK::kLargestK), std::min(options.exclude.size(), kMaxSize),
          options.executor == nullptr ? 1 : num_threads(),
          options.allows_keys_per_query ? keys / batch : keys};
}

}  // namespace

struct TopK::Impl {
  Impl(const SearchDesc& checked, const TopKOptions& given)
      : desc(checked),
        options(given),
        isa(desc.row.quantized() ? choose_isa_for_integers(options.isa, options.device)
                                 : choose_isa(options.isa, options.device)),
        engine(engine_for(backend_of(isa.isa, options.device), desc)) {}

  /// Another thread may have enlarged the pool since the caller asked for the scratch size.
  SearchShape fitted_to(std::span<std::byte> scratch, SearchShape shape) const {
    while (!scratch.empty() && shape.threads > 1 && scratch_size(shape) > scratch.size())
      --shape.threads;
    return shape;
  }
  std::size_t scratch_size(const SearchShape& shape) const {
    return engine->scratch_size(shape) + Scratch::kSlack;
  }

  SearchDesc desc;
  TopKOptions options;
  IsaChoice isa;
  SearchEnginePtr engine;
};

std::uint64_t search_and_count(const TopK& plan, ConstFloatSpan queries, std::size_t batch,
                               std::size_t k, std::span<float> scores, std::span<std::int64_t> rows,
                               const TopKRunOptions& options) {
  const auto& impl = PlanAccess::impl(plan);
  const SearchDesc& desc = impl.desc;
  require_stream_suits(impl.options.device, options.stream);
  require_within(k, Between<std::size_t>{0, TopK::kLargestK}, "k");
  require_enum(queries.type(), "the type of the queries");
  const std::size_t values = checked_product(batch, desc.row.dim, "the batch of queries");
  const std::size_t results = checked_product(batch, k, "the output");
  require_size(queries, values, "the batch of queries");
  require_size(scores, results, "the array of scores");
  require_size(rows, results, "the array of rows");
  queries = {queries.data(), values, queries.type()};
  check_allowed_keys(desc.table.is_keyed(), batch, options);
  const std::size_t allow_stride = checked_allow_stride(desc.rows(), batch, options);
  check_exclusions(batch, options);
  require_apart(scores.first(results), rows.first(results), "the other output");
  for (const ByteRange out : {ByteRange(scores.first(results)), ByteRange(rows.first(results))}) {
    require_apart_from_inputs(out, desc, queries, options, "the output");
    require_apart(out, options.scratch, "the scratch memory");
  }
  require_apart_from_inputs(options.scratch, desc, queries, options, "the scratch memory");
  if (results == 0) return 0;
  const SearchShape shape = impl.fitted_to(options.scratch, shape_of(batch, k, options));
  const Scratch scratch(options.scratch, impl.scratch_size(shape), impl.options.device);
  return impl.engine->run(
      {shape, queries, scores.data(), rows.data(), allow_stride, options, scratch.data()});
}

Result<TopK> TopK::create(const EmbeddingTable& table, const TopKOptions& options) {
  return guarded([&] { return TopK(make_plan<Impl>(checked_search(table, options), options)); });
}

Status TopK::run(ConstFloatSpan queries, std::size_t batch, std::size_t k, std::span<float> scores,
                 std::span<std::int64_t> rows, const TopKRunOptions& options) const {
  return guarded([&] { search_and_count(*this, queries, batch, k, scores, rows, options); });
}

std::size_t TopK::scratch_size(std::size_t batch, std::size_t k,
                               const TopKRunOptions& options) const {
  return batch == 0 || k == 0 ? 0 : impl_->scratch_size(shape_of(batch, k, options));
}

const EmbeddingTable& TopK::table() const { return impl_->desc.table; }
const TopKOptions& TopK::options() const { return impl_->options; }
Isa TopK::isa() const { return impl_->isa.isa; }
std::string_view TopK::isa_reason() const { return impl_->isa.reason; }

}  // namespace quantjit
