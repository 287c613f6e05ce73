#include "c_api/bridge.h"

using namespace quantjit;
using namespace quantjit::c_api;

namespace {

TableSpec table_spec(const qj_table_spec* given) { return to_cpp(read(&deref(given, "spec"))); }

/// Returns `body(QuantizeOptions)`. The options point to an executor that lives only that long.
template <class Body>
auto with_quantize_options(const qj_quantize_options* options, Body body) {
  const qj_quantize_options given = read(options);
  CallbackExecutor threads(given.executor);
  return body(quantize_options(given, threads.get()));
}

template <class Handle>
qj_status run_lookups(const Handle* handle, const qj_lookups* given, qj_floats out,
                      const qj_run_options* options, qj_error* error) {
  return call(error, [&] {
    const qj_lookups& lookups = deref(given, "lookups");
    RunOptions run(options);
    return value_of(handle).run(
        {to_cpp(lookups.indices), to_cpp(lookups.offsets), {lookups.weights, lookups.weights_size}},
        to_cpp(out),
        {run.out_stride,
         run.threads.get(),
         run.skipped,
         {run.skipped_per_table, run.skipped_per_table_size},
         run.cuda_stream(),
         run.device_status()});
  });
}

}  // namespace

qj_status qj_packed_size(const qj_table_spec* spec, size_t* size, qj_error* error) {
  return call(error, [&] { deref(size, "size") = unwrap(packed_size(table_spec(spec))); });
}

qj_status qj_quantize_rows(qj_const_floats weights, const qj_table_spec* spec, void* packed,
                           size_t packed_size, const qj_quantize_options* options,
                           qj_error* error) {
  return call(error, [&] {
    return with_quantize_options(options, [&](const QuantizeOptions& converted) {
      return quantize_rows(to_cpp(weights), table_spec(spec),
                           {static_cast<std::uint8_t*>(packed), packed_size}, converted);
    });
  });
}

qj_status qj_table_quantize(qj_const_floats weights, const qj_table_spec* spec,
                            const qj_quantize_options* options, qj_table** table, qj_error* error) {
  return create(table, error, [&] {
    return with_quantize_options(options, [&](const QuantizeOptions& converted) {
      return EmbeddingTable::quantize(to_cpp(weights), table_spec(spec), converted);
    });
  });
}

qj_status qj_table_from_packed(const void* packed, size_t packed_size, const qj_table_spec* spec,
                               qj_table** table, qj_error* error) {
  return qj_table_from_packed_on({}, packed, packed_size, spec, table, error);
}

qj_status qj_table_from_packed_on(qj_device device, const void* packed, size_t packed_size,
                                  const qj_table_spec* spec, qj_table** table, qj_error* error) {
  return create(table, error, [&] {
    return EmbeddingTable::from_packed(
        to_cpp(device), {static_cast<const std::uint8_t*>(packed), packed_size}, table_spec(spec));
  });
}

qj_status qj_table_to(const qj_table* table, qj_device device, qj_table** copy, qj_error* error) {
  return create(copy, error, [&] { return value_of(table).to(to_cpp(device)); });
}

qj_status qj_table_pin(const qj_table* table, qj_table** copy, qj_error* error) {
  return create(copy, error, [&] { return value_of(table).pin(); });
}

qj_status qj_table_clone(const qj_table* table, qj_table** copy, qj_error* error) {
  return create(copy, error, [&] { return value_of(table).clone(); });
}

qj_status qj_table_dequantize(const qj_table* table, qj_floats out,
                              const qj_quantize_options* options, qj_error* error) {
  return call(error, [&] {
    const qj_quantize_options given = read(options);
    CallbackExecutor threads(given.executor);
    return value_of(table).dequantize(to_cpp(out), dequantize_options(given, threads.get()));
  });
}

qj_status qj_table_get_spec(const qj_table* table, qj_table_spec* spec, qj_error* error) {
  return call(error, [&] {
    const TableSpec& known = value_of(table).spec();
    write(spec, {0, known.rows, known.dim, known.row_stride, static_cast<int32_t>(known.format),
                 static_cast<int32_t>(known.layout)});
  });
}

qj_status qj_table_huge_page_bytes(const qj_table* table, size_t* bytes, qj_error* error) {
  return call(error, [&] { deref(bytes, "bytes") = unwrap(value_of(table).huge_page_bytes()); });
}

qj_status qj_table_resident_bytes(const qj_table* table, size_t* bytes, qj_error* error) {
  return call(error, [&] { deref(bytes, "bytes") = unwrap(value_of(table).resident_bytes()); });
}

void qj_table_free(qj_table* table) { delete table; }

qj_status qj_embedding_bag_create(const qj_table* table, const qj_embedding_bag_options* options,
                                  qj_embedding_bag** bag, qj_error* error) {
  return create(bag, error,
                [&] { return EmbeddingBag::create(value_of(table), to_cpp(read(options))); });
}

qj_status qj_embedding_bag_run(const qj_embedding_bag* bag, const qj_lookups* lookups,
                               qj_floats out, const qj_run_options* options, qj_error* error) {
  return run_lookups(bag, lookups, out, options, error);
}

size_t qj_embedding_bag_dim(const qj_embedding_bag* bag) {
  return bag != nullptr ? bag->value.table().spec().dim : 0;
}
int32_t qj_embedding_bag_isa(const qj_embedding_bag* bag) {
  return bag != nullptr ? to_c(bag->value.isa()) : 0;
}
void qj_embedding_bag_free(qj_embedding_bag* bag) { delete bag; }

qj_status qj_collection_create(qj_embedding_bag* const* bags, size_t count,
                               qj_collection** collection, qj_error* error) {
  return create(collection, error, [&] {
    const std::span handles(bags, count);
    require_valid(handles, "bags");
    std::vector<EmbeddingBag> plans;
    for (const qj_embedding_bag* bag : handles) plans.push_back(value_of(bag));
    return EmbeddingBagCollection::create(plans);
  });
}

qj_status qj_collection_run(const qj_collection* collection, const qj_lookups* lookups,
                            qj_floats out, const qj_run_options* options, qj_error* error) {
  return run_lookups(collection, lookups, out, options, error);
}

size_t qj_collection_dim(const qj_collection* collection) {
  return collection != nullptr ? collection->value.dim() : 0;
}
void qj_collection_free(qj_collection* collection) { delete collection; }
