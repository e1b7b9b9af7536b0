// The contract of CUB's scan, which sums in the type of its input.
#pragma once

#include <cuda_runtime.h>

#include <numeric>

namespace cub {

struct DeviceScan {
  template <class T>
  static cudaError_t InclusiveSum(void* scratch, size_t& bytes, const T* in, T* out, int64_t count,
                                  cudaStream_t) {
    if (scratch) std::partial_sum(in, in + count, out);
    bytes = 100;
    return cudaSuccess;
  }
};

}  // namespace cub
