// Checks and quantizes the rows of an update, for a live table or for a delta.
#pragma once

#include <memory>
#include <vector>

#include <quantjit/live_table.h>

namespace quantjit {

/// The rows that the ids stand for. In a keyed table, those are the keys themselves.
std::vector<std::uint64_t> checked_row_numbers(IndexSpan ids, const TableSpec& spec, bool is_keyed,
                                               const UpdateOptions& options = {});

/// `count` rows in the spec's format, back to back.
std::shared_ptr<const std::uint8_t> quantized_rows(ConstFloatSpan weights, std::size_t count,
                                                   const TableSpec& spec,
                                                   const UpdateOptions& options);

}  // namespace quantjit
