// Just enough of CUDA to run the package's device source, unchanged, on the host.
//
// Each lane of a block is a thread with its own stack, and shuffles and __syncthreads are
// barriers between them. The threads are cooperative (see lanes.cpp), which makes a run
// repeatable and turns a barrier that can never complete into an error in place of a hang.
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <cstdint>
#include <functional>
#include <tuple>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // Blocks run one after another.

struct dim3 {
  dim3(unsigned count = 1) : x(count) {}
  unsigned x;
};
// Aligned as on the device, so that the sanitizer rejects the accesses that a GPU would.
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline dim3 threadIdx, blockIdx;

namespace host_cuda {

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);
void sync_block();
// Waits for the lanes of `mask`, and returns the bits that lane `source` offered.
uint64_t exchange(unsigned mask, uint64_t bits, int source);

inline int lane() { return threadIdx.x % 32; }

template <class T>
T shuffle(unsigned mask, T value, int source) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = exchange(mask, bits, source);
  memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace host_cuda

inline int __ffs(int bits) { return __builtin_ffs(bits); }

template <class T>
T atomicAdd(T* to, T value) {
  return std::exchange(*to, *to + value);
}

inline void __syncthreads() { host_cuda::sync_block(); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return host_cuda::shuffle(mask, value, host_cuda::lane() / width * width + source % width);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const int lane = host_cuda::lane(), source = lane ^ flip;
  return host_cuda::shuffle(mask, value, source / width > lane / width ? lane : source);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int step) {
  const int lane = host_cuda::lane();
  return host_cuda::shuffle(mask, value, lane < step ? lane : lane - step);
}

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorInvalidConfiguration };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline const char* cudaGetErrorString(cudaError_t) { return "invalid argument or configuration"; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }

// With STAND_IN_STREAM=capturing, a wait or a copy to or from the host is an error.
inline bool is_capturing() {
  const char* state = getenv("STAND_IN_STREAM");
  return state && strcmp(state, "capturing") == 0;
}

inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = is_capturing() ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

inline cudaError_t cudaStreamSynchronize(cudaStream_t) {
  return is_capturing() ? cudaErrorInvalidValue : cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  memset(to, byte, bytes);
  return cudaSuccess;
}

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t) {
  memcpy(to, from, bytes);
  return is_capturing() ? cudaErrorInvalidValue : cudaSuccess;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  if (config->gridDim.x == 0 || config->blockDim.x > 1024) return cudaErrorInvalidConfiguration;
  const std::tuple<Parameters...> copies(arguments...);
  host_cuda::run_grid(config->gridDim.x, config->blockDim.x, [&] { std::apply(kernel, copies); });
  return cudaSuccess;
}
