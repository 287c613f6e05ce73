#include <quantjit/top_k.h>

#include "bindings.h"
#include "collector.h"

namespace quantjit::python {
namespace {

using ShapeView = std::span<const std::size_t>;

/// Whether the shape is `leading` and then one more size.
bool extends(ShapeView shape, ShapeView leading) {
  return !shape.empty() && std::ranges::equal(shape.first(shape.size() - 1), leading);
}

MaskFormat checked_mask_format(const Array& allow, std::size_t rows, ShapeView batch) {
  const bool is_packed = allow.element() == Element::uint8;
  const std::size_t width = is_packed ? ceil_div(rows, 8) : rows;
  const ShapeView shape = allow.shape();
  if ((shape.size() != 1 && !extends(shape, batch)) || shape.back() != width) {
    Shape each(batch.begin(), batch.end());
    each.push_back(width);
    fail(StatusCode::invalid_argument, "allow has the shape ", shape_text(shape), ", but ", rows,
         " rows need (", width, ",) or ", shape_text(each),
         is_packed ? "; a mask of uint8 has eight rows in each byte" : "");
  }
  return is_packed ? MaskFormat::bits : MaskFormat::bytes;
}

void set_allowed(const Array& allow, const EmbeddingTable& table, ShapeView batch,
                 TopKRunOptions& options) {
  if (!table.is_keyed()) {
    options.allow = allow.span<const std::uint8_t>();
    options.allow_format = checked_mask_format(allow, table.spec().rows, batch);
    return;
  }
  options.allow_keys = allow.indices();
  options.allows_keys_per_query = allow.shape().size() != 1;
  require(!options.allows_keys_per_query || extends(allow.shape(), batch), "allow has the shape ",
          shape_text(allow.shape()), ", but needs one list of keys, or one for each of the ",
          shape_text(batch), " queries");
}

void check_lists(const Array& exclude, const Array& offsets, ShapeView batch) {
  if (!offsets.object()) {
    require(!exclude.object() || extends(exclude.shape(), batch), "exclude has the shape ",
            shape_text(exclude.shape()), ", but needs a list for each of the ", shape_text(batch),
            " queries, or else exclude_offsets");
    return;
  }
  require(exclude.object().is_valid(), "exclude_offsets was given without exclude");
  exclude.require_dimensions(1, "a vector where there are offsets");
  offsets.require_dimensions(1, "a vector");
  require(!offsets.indices().empty() || product_of(batch) == 0, "exclude_offsets is empty");
}

nb::tuple run_search(const TopK& plan, nb::handle given_queries, std::size_t k,
                     nb::handle given_allow, nb::handle given_exclude, nb::handle given_offsets) {
  const TableSpec& spec = plan.table().spec();
  const Place place(plan.options().device, given_queries);
  const Array queries = place.input(given_queries, Role::floats, "queries");
  const bool is_keyed = plan.table().is_keyed();
  const Array allow = place.optional(given_allow, is_keyed ? Role::ids : Role::mask, "allow");
  const Array exclude =
      place.optional(given_exclude, is_keyed ? Role::ids : Role::indices, "exclude");
  const Array offsets = place.optional(given_offsets, Role::indices, "exclude_offsets");
  require(!queries.shape().empty() && queries.shape().back() == spec.dim, "queries has the shape ",
          shape_text(queries.shape()), ", but the table's rows have ", spec.dim, " values");
  const ShapeView leading = queries.shape().first(queries.shape().size() - 1);
  const std::size_t batch = product_of(leading);
  check_lists(exclude, offsets, leading);
  TopKRunOptions options{.exclude = exclude.indices(),
                         .exclude_offsets = offsets.indices(),
                         .executor = &default_pool(),
                         .stream = place.stream()};
  if (allow.object()) set_allowed(allow, plan.table(), leading, options);
  Shape shape(leading.begin(), leading.end());
  shape.push_back(k);
  const Array scores = place.output(nb::none(), shape, Element::float32);
  const Array rows = place.output(nb::none(), shape, Element::int64);
  const auto run = [&] {
    return plan.run(queries.floats(), batch, k, scores.span<float>(), rows.span<std::int64_t>(),
                    options);
  };
  if (place.device().is_cpu()) {
    unlocked(run);
  } else if (batch != 0 && k != 0) {
    const Array scratch = place.scratch(plan.scratch_size(batch, k, options));
    options.scratch = scratch.span<std::byte>();
    Collector::queue(place, {}, [&](const DeviceStatus& status, std::span<std::size_t> /*counts*/) {
      options.status = &status;
      return run();
    });
  }
  return nb::make_tuple(place.result(scores), place.result(rows));
}

}  // namespace

void bind_top_k(nb::module_& module) {
  plan_class<TopK>(module, "TopK")
      .def_static("create",
                  [](const EmbeddingTable& table, const nb::kwargs& keywords) {
                    const auto options = options_from<TopKOptions>(keywords);
                    return unlocked([&] { return TopK::create(table, options); });
                  })
      .def("run", &run_search, nullable("queries"), nb::arg("k"), nullable("allow"),
           nullable("exclude"), nullable("exclude_offsets"))
      .def_prop_ro("table", [](const TopK& plan) { return plan.table(); })
      .def_prop_ro_static("largest_k", [](nb::handle /*type*/) { return TopK::kLargestK; });
}

}  // namespace quantjit::python
