// Chooses the backend for a tensor's device.
#include "cpu/backend.h"
#include "ops/call.h"

#ifdef USE_CUDA
#include <torch/csrc/stable/accelerator.h>

#include "cuda/backend.h"

// Only a CUDA build of torch has it. Being weak, it lets this library load beside a CPU build too.
#pragma weak aoti_torch_get_current_cuda_stream
#endif

namespace ulpwatch {
namespace {

#ifdef USE_CUDA
using torch::stable::accelerator::DeviceGuard;

// The guard is the first base, so it is set before the backend starts and outlives it.
class GuardedBackend final : private DeviceGuard, public cuda::CudaBackend {
 public:
  GuardedBackend(Arena& arena, int32_t device, void* stream)
      : DeviceGuard(device), CudaBackend(arena, device, stream) {}
};

std::unique_ptr<Backend> open_cuda(int32_t device, Arena& arena) {
  void* stream = nullptr;
  if (!aoti_torch_get_current_cuda_stream ||
      aoti_torch_get_current_cuda_stream(device, &stream) != AOTI_TORCH_SUCCESS) {
    throw std::runtime_error("ulpwatch_kernels cannot get the current CUDA stream from torch");
  }
  return std::make_unique<GuardedBackend>(arena, device, stream);
}
#else
std::unique_ptr<Backend> open_cuda(int32_t, Arena&) {
  throw std::runtime_error(
      "ulpwatch_kernels was built without CUDA but got a CUDA tensor; install the CUDA toolkit "
      "and install the package again with ULPWATCH_KERNELS_CUDA=1");
}
#endif

}  // namespace

std::unique_ptr<Backend> open_backend(const Tensor& tensor, Arena& arena) {
  if (tensor.is_cuda()) return open_cuda(tensor.get_device_index(), arena);
  return std::make_unique<cpu::CpuBackend>(arena);
}

}  // namespace ulpwatch
