// What the Python package and the tool need of a GPU beyond the public API: its name, whether it
// can serve, and memory on it.
#pragma once

#include "cuda/compiler.h"
#include "cuda/driver.h"
#include "cuda/gpu.h"
#include "cuda/memory.h"
#include "cuda/staging.h"
