// FBGEMM's embedding functions, with its parameters and its order of arithmetic. To switch, include
// this header and write `namespace fbgemm = quantjit::fbgemm;`. docs/fbgemm.md lists the
// differences, and tells how to use it beside FBGEMM's own headers.
#pragma once

#include <quantjit/compat/fbgemm/lookups.h>
#include <quantjit/compat/fbgemm/quantizers.h>
