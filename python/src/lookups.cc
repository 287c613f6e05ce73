#include <quantjit/embedding.h>

#include "bindings.h"
#include "collector.h"

namespace quantjit::python {
namespace {

std::vector<std::int32_t> checked_row_map(nb::handle row_map) {
  const Array map = Array::optional(row_map, Role::indices, "row_map");
  map.require_dimensions(1, "a vector");
  require(row_map.is_none() || !map.indices().empty(), "row_map is empty");
  if (map.element() == Element::int32)
    return {map.span<std::int32_t>().begin(), map.span<std::int32_t>().end()};
  std::vector<std::int32_t> narrow;
  for (const std::int64_t row : map.span<std::int64_t>()) {
    require(std::in_range<std::int32_t>(row), "row_map holds ", row, ", beyond int32");
    narrow.push_back(static_cast<std::int32_t>(row));
  }
  return narrow;
}

EmbeddingBag create_bag(const EmbeddingTable& table, nb::handle row_map,
                        const nb::kwargs& keywords) {
  auto options = options_from<EmbeddingBagOptions>(keywords);
  const auto map = std::make_shared<const std::vector<std::int32_t>>(checked_row_map(row_map));
  options.row_map = *map;
  options.row_map_owner = map;
  return unlocked([&] { return EmbeddingBag::create(table, options); });
}

/// Whether some table has a use for an id of 2^63 or more, if only to skip it.
bool takes_any_id(std::span<const EmbeddingBag> bags) {
  return std::ranges::any_of(bags, [](const EmbeddingBag& bag) {
    const EmbeddingBagOptions& options = bag.options();
    return bag.table().is_keyed() || options.ids == IdMapping::modulo ||
           (options.on_bad_index == OnBadIndex::skip && options.ids == IdMapping::rows);
  });
}

/// The checked arguments of one call. Where the indices are a matrix, each of its rows is a bag,
/// and this makes the offsets that say so.
class Request {
 public:
  Request(std::span<const EmbeddingBag> tables, nb::handle indices, nb::handle offsets,
          nb::handle weights)
      : place_(tables[0].options().device, indices),
        tables_(tables.size()),
        indices_(
            place_.input(indices, takes_any_id(tables) ? Role::ids : Role::indices, "indices")),
        offsets_(place_.optional(offsets, Role::indices, "offsets")),
        weights_(place_.optional(weights, Role::float32, "per_sample_weights")),
        lookups_{indices_.indices(), offsets_.indices(), weights_.span<const float>()} {
    const EmbeddingBagOptions& options = tables[0].options();
    // Positional weights may have any shape. They are read in order, and empty ones mean none.
    if (!weights.is_none() && options.weights == WeightFormat::per_lookup &&
        !std::ranges::equal(weights_.shape(), indices_.shape())) {
      fail(StatusCode::invalid_argument, "per_sample_weights has the shape ",
           shape_text(weights_.shape()), ", but indices has ", shape_text(indices_.shape()));
    }
    if (options.mode == Pooling::none) {
      require(offsets.is_none(), "offsets were given, but the pooling mode is none");
    } else if (offsets.is_none()) {
      indices_.require_dimensions(2, "(bags, lookups) where there are no offsets");
      imply_offsets(options.offsets);
    } else {
      indices_.require_dimensions(1, "a vector where there are offsets");
      offsets_.require_dimensions(1, "a vector");
    }
    const bool has_end = options.offsets == OffsetFormat::starts_and_end;
    bags_ = lookups_.offsets.size() - (has_end && !lookups_.offsets.empty() ? 1 : 0);
  }

  std::size_t bags() const { return bags_; }
  std::span<const std::size_t> index_shape() const { return indices_.shape(); }

  template <class Plan>
  nb::object run(const Plan& plan, std::span<const std::size_t> shape, FloatType type,
                 nb::handle given, nb::handle skipped) const {
    const Array out = place_.output(given, shape, element_of(type), "out", Rows::strided);
    const Array totals = skipped.is_none()
                             ? Array()
                             : Array::output(skipped, {&tables_, 1}, Element::int64, "skipped");
    if (place_.device().is_cpu()) {
      run_on_cpu(plan, out, totals.span<std::size_t>());
    } else {
      run_on_gpu(plan, out, totals);
    }
    return place_.result(out);
  }

 private:
  template <class Plan>
  void run_on_cpu(const Plan& plan, const Array& out, std::span<std::size_t> totals) const {
    std::vector<std::size_t> counts(totals.size());
    unlocked([&] {
      return plan.run(lookups_, out.floats(), {out.row_stride(), &default_pool(), nullptr, counts});
    });
    // The GIL is held again, so threads may share the totals.
    for (std::size_t i = 0; i < counts.size(); ++i) totals[i] += counts[i];
  }

  template <class Plan>
  void run_on_gpu(const Plan& plan, const Array& out, const Array& totals) const {
    Collector::queue(place_, totals,
                     [&](const DeviceStatus& status, std::span<std::size_t> counts) {
                       return plan.run(lookups_, out.floats(),
                                       {.out_stride = out.row_stride(),
                                        .skipped_per_table = counts,
                                        .stream = place_.stream(),
                                        .status = &status});
                     });
  }

  void imply_offsets(OffsetFormat format) {
    const auto length = static_cast<std::int64_t>(indices_.shape()[1]);
    const std::size_t count =
        indices_.shape()[0] + (format == OffsetFormat::starts_and_end ? 1 : 0);
    offsets_ = format == OffsetFormat::lengths ? place_.progression(count, length, 0)
                                               : place_.progression(count, 0, length);
    lookups_.offsets = offsets_.indices();
  }

  Place place_;
  std::size_t tables_;
  Array indices_;
  Array offsets_;
  Array weights_;
  Lookups lookups_;
  std::size_t bags_;
};

nb::object run_bag(const EmbeddingBag& bag, nb::handle indices, nb::handle offsets,
                   nb::handle weights, nb::handle out, nb::handle skipped) {
  const EmbeddingBagOptions& options = bag.options();
  const Request request({&bag, 1}, indices, offsets, weights);
  const std::size_t dim = bag.table().spec().dim;
  if (options.mode != Pooling::none)
    return request.run(bag, std::array{request.bags(), dim}, options.output.type, out, skipped);
  Shape shape(request.index_shape().begin(), request.index_shape().end());
  shape.push_back(dim);
  return request.run(bag, shape, options.output.type, out, skipped);
}

nb::object run_collection(const EmbeddingBagCollection& tables, nb::handle indices,
                          nb::handle offsets, nb::handle weights, nb::handle out,
                          nb::handle skipped) {
  const EmbeddingBagOptions& options = tables.bags()[0].options();
  const Request request(tables.bags(), indices, offsets, weights);
  return request.run(tables, std::array{request.bags() / tables.bags().size(), tables.dim()},
                     options.output.type, out, skipped);
}

}  // namespace

void bind_lookups(nb::module_& module) {
  plan_class<EmbeddingBag>(module, "Bag")
      .def_static("create", &create_bag, nb::arg("table"), nullable("row_map"), nb::arg("options"))
      .def("with_table",
           [](const EmbeddingBag& bag, const EmbeddingTable& table, const nb::kwargs& keywords) {
             EmbeddingBagOptions options = bag.options();
             fill_options(keywords, options);
             return unlocked([&] { return EmbeddingBag::create(table, options); });
           })
      .def("run", &run_bag, nullable("indices"), nullable("offsets"), nullable("weights"),
           nullable("out"), nullable("skipped"))
      .def_prop_ro(
          "row_map",
          [](const EmbeddingBag& bag) { return to_array(bag.options().row_map, Element::int32); })
      .def_prop_ro("table", [](const EmbeddingBag& bag) { return bag.table(); });
  nb::class_<EmbeddingBagCollection>(module, "Collection")
      .def_static("create",
                  [](const std::vector<EmbeddingBag>& bags) {
                    return unlocked([&] { return EmbeddingBagCollection::create(bags); });
                  })
      .def("run", &run_collection, nullable("indices"), nullable("offsets"), nullable("weights"),
           nullable("out"), nullable("skipped"))
      .def_prop_ro("bags",
                   [](const EmbeddingBagCollection& tables) {
                     return std::vector(tables.bags().begin(), tables.bags().end());
                   })
      .def_prop_ro("device",
                   [](const EmbeddingBagCollection& tables) {
                     return cuda::device_name(tables.bags()[0].options().device);
                   })
      .def_prop_ro("dim", &EmbeddingBagCollection::dim);
}

}  // namespace quantjit::python
