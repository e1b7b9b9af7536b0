// Memory traffic with the host, the fault word, and the sort.
#include <cstdlib>
#include <cstring>
#include <cub/device/device_radix_sort.cuh>

#include "cuda/backend.h"
#include "cuda/launch.cuh"

namespace ulpwatch::cuda {
namespace {

// Set once a call that did not wait has met a bad value. Each device has its own.
__device__ int put_off_fault;

__global__ void __launch_bounds__(kThreads) put_off(const int* fault) {
  if (threadIdx.x == 0 && *fault) put_off_fault = 1;
}

__global__ void __launch_bounds__(kThreads) take_put_off(int* fault) {
  if (threadIdx.x != 0) return;
  *fault = put_off_fault;
  put_off_fault = 0;
}

// As many bytes as a launch can take along beside its other arguments.
struct Parcel {
  uint8_t bytes[4000];
};

__global__ void __launch_bounds__(kThreads) unpack(Parcel parcel, int size, uint8_t* to) {
  const int i = static_cast<int>(thread_in_grid());
  if (i < size) to[i] = parcel.bytes[i];
}

}  // namespace

CudaBackend::CudaBackend(Arena& arena, int device, void* stream) : arena_(arena), stream_(stream) {
  // This library has its own copy of the runtime, and torch's guard may leave a thread, such as
  // autograd's, without a current context.
  check(cudaSetDevice(device), "cudaSetDevice");
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &status), "cudaStreamIsCapturing");
  capturing_ = status != cudaStreamCaptureStatusNone;
  waits_ = !capturing_ && !non_blocking;
}

bool CudaBackend::experimental() {
  const char* setting = std::getenv("ULPWATCH_KERNELS_EXPERIMENTAL");
  const std::string value = setting ? setting : "";
  if (value == "1" || value == "0" || value.empty()) return value == "1";
  throw std::runtime_error("ULPWATCH_KERNELS_EXPERIMENTAL must be 0 or 1, not '" + value + "'");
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

bool CudaBackend::faulted_unless_put_off() {
  if (waits_) return faulted();
  if (fault_) launch("put_off", put_off, 1, stream_, fault_);
  return false;
}

bool CudaBackend::take_put_off_fault() {
  launch("take_put_off", take_put_off, 1, stream_, fault());
  return faulted();
}

// A copy from pageable memory returns once the source has been read, so `host` may then be freed.
// But it may wait for the stream, and a graph would keep the address. A launch keeps the bytes.
void CudaBackend::upload(void* device, const void* host, int64_t bytes) {
  for (int64_t done = 0; !waits_ && done < bytes; done += sizeof(Parcel)) {
    Parcel parcel = {};
    const int size = static_cast<int>(lesser(sizeof(Parcel), bytes - done));
    memcpy(parcel.bytes, static_cast<const uint8_t*>(host) + done, size);
    launch("unpack", unpack, ceil_div(size, kThreads), stream_, parcel, size,
           static_cast<uint8_t*>(device) + done);
  }
  if (bytes == 0 || !waits_) return;
  const auto stream = static_cast<cudaStream_t>(stream_);
  check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream),
        "a copy to the device");
}

void CudaBackend::download(void* host, const void* device, int64_t bytes) {
  if (bytes == 0) return;
  if (capturing_) {
    throw std::runtime_error(
        "ulpwatch_kernels: this call reads its arguments on the host, so a CUDA graph cannot "
        "capture it");
  }
  const auto stream = static_cast<cudaStream_t>(stream_);
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream), "a copy to the host");
  check(cudaStreamSynchronize(stream), "a kernel");
}

CudaBackend::Pairs CudaBackend::sorted(Pairs pairs, int64_t count, int64_t limit) {
  if (count == 0) return pairs;
  const Pairs spare = new_pairs(count);
  cub::DoubleBuffer<uint64_t> keys(pairs.keys, spare.keys);
  cub::DoubleBuffer<int64_t> values(pairs.values, spare.values);
  with_scratch("the sort", arena_, [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, values, count, 0, bits_for(limit),
                                           static_cast<cudaStream_t>(stream_));
  });
  return {keys.Current(), values.Current()};
}

}  // namespace ulpwatch::cuda
