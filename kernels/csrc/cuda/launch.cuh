// Checked launches, and a thread's place in the grid.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "core/backend.h"

namespace ulpwatch::cuda {

constexpr int kWarp = 32;
constexpr int kWarpsPerBlock = 8;
constexpr int kThreads = kWarp * kWarpsPerBlock;  // In every block.
constexpr unsigned kAllLanes = 0xffffffffu;

inline void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("ulpwatch_kernels: CUDA failed in ") + what + ": " +
                           cudaGetErrorString(status));
}

template <class... Parameters, class... Arguments>
void launch(const char* name, void (*kernel)(Parameters...), int64_t blocks, void* stream,
            Arguments... arguments) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) check(cudaErrorInvalidConfiguration, name);
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(kThreads);
  config.stream = static_cast<cudaStream_t>(stream);
  check(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

// Runs one of CUB's algorithms, whose first call only says how much scratch it needs.
template <class Algorithm>
void with_scratch(const char* name, Arena& arena, Algorithm run) {
  size_t bytes = 0;
  check(run(nullptr, bytes), name);
  check(run(arena.allocate(bytes + 1), bytes), name);
}

__device__ __forceinline__ int64_t thread_in_grid() {
  return static_cast<int64_t>(blockIdx.x) * kThreads + threadIdx.x;
}
__device__ __forceinline__ int64_t warp_in_grid() { return thread_in_grid() / kWarp; }
__device__ __forceinline__ int lane_in_warp() { return threadIdx.x % kWarp; }

// Adjacent lanes of one warp that work together: a power of two of them, up to all 32.
struct Group {
  __device__ __forceinline__ explicit Group(int lanes)
      : size(lanes),
        lane(lane_in_warp() & (lanes - 1)),
        mask((kAllLanes >> (kWarp - lanes)) << (lane_in_warp() - lane)) {}

  template <class T>
  __device__ __forceinline__ T from_lane(T value, int source) const {
    return __shfl_sync(mask, value, source, size);
  }

  // Every lane gets the same bits.
  template <class T>
  __device__ __forceinline__ T sum(T value) const {
    for (int step = size / 2; step > 0; step /= 2)
      value += __shfl_xor_sync(mask, value, step, size);
    return value;
  }

  int size;
  int lane;
  unsigned mask;
};

}  // namespace ulpwatch::cuda
