// Memory traffic with the host, the fault word, and the sort.
#include <cub/device/device_radix_sort.cuh>

#include "cuda/backend.h"
#include "cuda/launch.cuh"

namespace ulpwatch::cuda {

CudaBackend::CudaBackend(Arena& arena, int device, void* stream) : arena_(arena), stream_(stream) {
  // This library has its own copy of the runtime, and torch's guard may leave a thread, such as
  // autograd's, without a current context.
  check(cudaSetDevice(device), "cudaSetDevice");
}

int* CudaBackend::fault() {
  if (!fault_) {
    fault_ = arena_.array<int>(1);
    check(cudaMemsetAsync(fault_, 0, sizeof(int), static_cast<cudaStream_t>(stream_)), "a memset");
  }
  return fault_;
}

bool CudaBackend::faulted() {
  int word = 0;
  if (fault_) download(&word, fault_, sizeof word);
  return word != 0;
}

// A copy from pageable memory returns once the source has been read, so `host` may then be freed.
void CudaBackend::upload(void* device, const void* host, int64_t bytes) {
  if (bytes == 0) return;
  const auto stream = static_cast<cudaStream_t>(stream_);
  check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream),
        "a copy to the device");
}

void CudaBackend::download(void* host, const void* device, int64_t bytes) {
  if (bytes == 0) return;
  const auto stream = static_cast<cudaStream_t>(stream_);
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream), "a copy to the host");
  check(cudaStreamSynchronize(stream), "a kernel");
}

CudaBackend::Pairs CudaBackend::sorted(Pairs pairs, int64_t count, int64_t limit) {
  if (count == 0) return pairs;
  const Pairs spare = new_pairs(count);
  cub::DoubleBuffer<uint64_t> keys(pairs.keys, spare.keys);
  cub::DoubleBuffer<int64_t> values(pairs.values, spare.values);
  size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    check(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, values, count, 0, bits_for(limit),
                                          static_cast<cudaStream_t>(stream_)),
          "the sort");
  };
  sort(nullptr);  // Only sets `bytes`.
  sort(arena_.allocate(bytes + 1));
  return {keys.Current(), values.Current()};
}

}  // namespace ulpwatch::cuda
