// Stands in for ops/devices.cpp and cpu/isa.cpp. CPU tensors go to the CUDA kernels, or with
// SANITIZED_BACKEND=cpu to the portable CPU kernels, whose every access the sanitizer can see.
#include <cstdlib>

#include "cpu/backend.h"
#include "cpu/rows.h"
#include "cuda/backend.h"
#include "ops/call.h"

namespace ulpwatch {

std::unique_ptr<Backend> open_backend(const Tensor&, Arena& arena) {
  const char* wanted = std::getenv("SANITIZED_BACKEND");
  if (wanted && std::string(wanted) == "cpu") return std::make_unique<cpu::CpuBackend>(arena);
  return std::make_unique<cuda::CudaBackend>(arena, 0, nullptr);
}

cpu::RowKernels cpu::row_kernels(FloatType type) { return portable_kernels(type); }

}  // namespace ulpwatch
