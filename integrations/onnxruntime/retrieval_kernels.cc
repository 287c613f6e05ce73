// The operators that meet queries with all rows of a table. They share the table with its lookups.
#include <cmath>
#include <numeric>

#include <quantjit/top_k.h>

#include "kernels.h"
#include "loaded_plans.h"

namespace quantjit::onnx {
namespace {

/// The shape of the queries, with another last size.
Shape shape_for_queries(const Tensor& queries, std::size_t dim, std::size_t width) {
  require(!queries.shape.empty() && queries.size(queries.shape.size() - 1) == dim,
          "the queries' last size is not that of the table's rows");
  Shape shape = queries.shape;
  shape.back() = as_dimension(width);
  return shape;
}

bool has_one_for_each(const Tensor& lists, const Tensor& queries) {
  return lists.shape.size() == queries.shape.size() &&
         std::equal(lists.shape.begin(), lists.shape.end() - 1, queries.shape.begin());
}

void read_allow(const Tensor& allow, const Tensor& queries, std::size_t rows,
                TopKRunOptions& options) {
  const bool is_packed = allow.type == abi::Element::uint8;
  require(is_packed || allow.type == abi::Element::boolean, "allow must be bool or uint8");
  require((allow.shape.size() == 1 || has_one_for_each(allow, queries)) &&
              allow.shape.back() == as_dimension(is_packed ? (rows + 7) / 8 : rows),
          "allow must have a mask for all of the table's rows, or one for each query");
  options.allow = {static_cast<const std::uint8_t*>(allow.data), allow.count()};
  options.allow_format = is_packed ? MaskFormat::bits : MaskFormat::bytes;
}

void read_allowed_keys(const Tensor& allow, const Tensor& queries, TopKRunOptions& options) {
  options.allows_keys_per_query = allow.shape.size() != 1;
  require(allow.shape.size() == 1 || has_one_for_each(allow, queries),
          "allow must have one list of keys, or one for each query");
  options.allow_keys = allow.indices();
}

/// The filters are inputs 2 to 4.
void search(const TopK& plan, const Tensor& queries, std::size_t k, Call& call) {
  const TableSpec& spec = plan.table().spec();
  const Shape shape = shape_for_queries(queries, spec.dim, k);
  const std::size_t batch = queries.count(0, shape.size() - 1);
  TopKRunOptions options{.executor = &call};
  const std::optional<Tensor> allow = call.optional_input(2);
  if (allow && plan.table().is_keyed()) read_allowed_keys(*allow, queries, options);
  if (allow && !plan.table().is_keyed()) read_allow(*allow, queries, spec.rows, options);
  if (const std::optional<Tensor> exclude = call.optional_input(3)) {
    const std::optional<Tensor> offsets = call.optional_input(4);
    require(offsets ? offsets->count() >= batch : has_one_for_each(*exclude, queries),
            "exclude must have a list for each query");
    options.exclude = exclude->indices();
    if (offsets) options.exclude_offsets = offsets->indices();
  }
  options.scratch = Call::scratch(plan.scratch_size(batch, k, options));
  must(plan.run(queries.floats(), batch, k, call.output(shape), call.output<std::int64_t>(shape, 1),
                options));
}

class TableKernel : public Kernel {
 protected:
  explicit TableKernel(const Node& node)
      : plans_(node), loaded_(plans_.embedding_bag(node.text("entry"))) {}
  const EmbeddingTable& table() const { return loaded_.bag.table(); }

 private:
  LoadedPlans plans_;
  LoadedBag loaded_;
};

class SearchKernel final : public TableKernel {
 public:
  explicit SearchKernel(const Node& node)
      : TableKernel(node), k_(node.size("k")), plan_(must(TopK::create(table()))) {}

  void run(Call& call) const override { search(plan_, call.input(1), k_, call); }

 private:
  std::size_t k_;
  TopK plan_;
};

/// For a table that was not converted, and so is a tensor of the graph.
class MatrixSearchKernel final : public Kernel {
 public:
  explicit MatrixSearchKernel(const Node& node) : k_(node.size("k")) {}

  void run(Call& call) const override {
    const Tensor weight = call.input(1);
    require(weight.shape.size() == 2, "the table must be a matrix");
    const EmbeddingTable table = must(EmbeddingTable::from_packed(
        {static_cast<const std::uint8_t*>(weight.data), weight.floats().size_bytes()},
        {weight.size(0), weight.size(1), RowFormat::float32}));
    search(must(TopK::create(table)), call.input(0), k_, call);
  }

 private:
  std::size_t k_;
};

/// `x @ table.T`. The queries become the weights of a float layer, and blocks of dequantized rows
/// its input. So each block's result must be transposed.
class TableProductKernel final : public TableKernel {
 public:
  explicit TableProductKernel(const Node& node)
      : TableKernel(node), read_(must(EmbeddingBag::create(table(), {.mode = Pooling::none}))) {}

  void run(Call& call) const override {
    const Tensor queries = call.input(1);
    const TableSpec& spec = table().spec();
    const std::span<float> out = call.output(shape_for_queries(queries, spec.dim, spec.rows));
    if (out.empty()) return;
    const std::size_t batch = out.size() / spec.rows;
    std::vector<float> finite(queries.floats().begin(), queries.floats().end());
    std::vector<std::size_t> not_finite;
    for (std::size_t i = 0; i < finite.size(); ++i) {
      if (!std::isfinite(finite[i])) finite[not_finite.emplace_back(i)] = 0;
    }
    Product product{
        read_, queries.floats(), not_finite,
        must(Linear::create({spec.dim, batch}, finite, {}, {.weight_type = WeightType::float32})),
        out};
    const Task task{[](void* own, std::size_t i) { static_cast<Product*>(own)->run_part(i); },
                    &product};
    call.parallel_for((spec.rows + kPartRows - 1) / kPartRows, task);
    if (product.error) std::rethrow_exception(product.error);
  }

 private:
  static constexpr std::size_t kBlockRows = 96;
  static constexpr std::size_t kPartRows = 32 * kBlockRows;

  struct Product {
    void run_part(std::size_t part) noexcept {
      try {
        const std::size_t end = std::min((part + 1) * kPartRows, read.table().spec().rows);
        std::vector<float> values(kBlockRows * layer.shape().inputs);
        std::vector<float> scores(kBlockRows * layer.shape().outputs);
        for (std::size_t first = part * kPartRows; first < end; first += kBlockRows)
          run_block(first, std::min(kBlockRows, end - first), values, scores);
      } catch (const std::exception&) {
        if (!has_failed.exchange(true)) error = std::current_exception();
      }
    }

    void run_block(std::size_t first, std::size_t count, std::span<float> values,
                   std::span<float> scores) const {
      std::array<std::int64_t, kBlockRows> ids{};
      std::iota(ids.begin(), ids.end(), as_dimension(first));
      must(read.run({std::span(ids).first(count)}, values));
      must(layer.run(values, count, scores));
      const std::size_t batch = layer.shape().outputs;
      const std::size_t rows = out.size() / batch;
      for (std::size_t query = 0; query < batch; ++query) {
        for (std::size_t i = 0; i < count; ++i)
          out[query * rows + first + i] = scores[i * batch + query];
      }
      const std::size_t dim = layer.shape().inputs;
      for (const std::size_t at : not_finite) {
        for (std::size_t i = 0; i < count; ++i)
          out[at / dim * rows + first + i] += queries[at] * values[i * dim + at % dim];
      }
    }

    const EmbeddingBag& read;
    std::span<const float> queries;
    /// A layer's weights must be finite, so it has zeros at these positions of the queries.
    std::vector<std::size_t> not_finite;
    Linear layer;
    std::span<float> out;
    std::atomic<bool> has_failed = false;
    std::exception_ptr error = {};
  };

  EmbeddingBag read_;
};

}  // namespace

std::unique_ptr<Kernel> make_search_kernel(const Node& node) {
  return std::make_unique<SearchKernel>(node);
}

std::unique_ptr<Kernel> make_matrix_search_kernel(const Node& node) {
  return std::make_unique<MatrixSearchKernel>(node);
}

std::unique_ptr<Kernel> make_table_product_kernel(const Node& node) {
  return std::make_unique<TableProductKernel>(node);
}

}  // namespace quantjit::onnx
