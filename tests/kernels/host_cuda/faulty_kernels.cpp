// Kernels with planted faults, which show that the stand-in and the sanitizers notice them.
#include <cuda_runtime.h>

#include <string>
#include <vector>

__global__ void sound(int* data) { data[threadIdx.x] = __shfl_xor_sync(~0u, data[threadIdx.x], 1); }
__global__ void overrun(int* data) { data[threadIdx.x + 1] = 0; }
__global__ void misaligned(int* data) { *reinterpret_cast<uint4*>(data + 1) = uint4{}; }
__global__ void divergent_shuffle(int* data) {
  if (threadIdx.x % 2) data[0] = __shfl_sync(~0u, 1, 1);
}
__global__ void divergent_sync(int*) {
  if (threadIdx.x < 32) __syncthreads();
}

int main(int, char** arguments) {
  const std::string name = arguments[1];
  std::vector<int> data(64);
  data[2] = 7;
  const cudaLaunchConfig_t config = {1, 64, nullptr};
  cudaLaunchKernelEx(&config,
                     name == "overrun"             ? overrun
                     : name == "misaligned"        ? misaligned
                     : name == "divergent_shuffle" ? divergent_shuffle
                     : name == "divergent_sync"    ? divergent_sync
                                                   : sound,
                     data.data());
  return data[2] == 0 && data[3] == 7 ? 0 : 1;
}
