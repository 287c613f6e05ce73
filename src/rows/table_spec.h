#pragma once

#include <cstddef>

#include "ref/row_geometry.h"

namespace quantjit {

/// Checks every field of `spec`, and that the table's size does not overflow.
ref::RowGeometry checked_geometry(const TableSpec& spec);

}  // namespace quantjit
