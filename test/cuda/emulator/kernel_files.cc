// The build does not compile the kernels, so this is how clang-tidy gets to see them.
#include "batch_norm/cuda/training.cuh"
#include "conv/cuda/conv.cuh"
#include "embedding/cuda/lookup.cuh"
#include "interaction/cuda/pairs.cuh"
#include "linear/cuda/float_layer.cuh"
#include "linear/cuda/integer_layer.cuh"
#include "top_k/cuda/scan.cuh"
