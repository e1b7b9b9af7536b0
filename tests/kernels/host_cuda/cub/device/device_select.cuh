// The contract of CUB's selection, which keeps the order.
#pragma once

#include <cuda_runtime.h>

namespace cub {

struct DeviceSelect {
  template <class T, class Flag>
  static cudaError_t Flagged(void* scratch, size_t& bytes, const T* in, const Flag* flags, T* out,
                             int64_t* found, int64_t count, cudaStream_t) {
    bytes = 100;
    if (!scratch) return cudaSuccess;
    *found = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (flags[i]) out[(*found)++] = in[i];
    }
    return cudaSuccess;
  }
};

}  // namespace cub
