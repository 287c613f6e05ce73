// The kernels of a layer with integer weights.
#pragma once

#include "linear/cuda/code_tile.cuh"
#include "linear/cuda/quantize.cuh"
