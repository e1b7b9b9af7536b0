// A scan in tiles: sum each tile, scan those sums, then scan each tile from its start.
#include <cub/device/device_scan.cuh>

#include "cuda/backend.h"
#include "cuda/launch.cuh"

namespace ulpwatch::cuda {
namespace {

constexpr int kPerThread = 8;
constexpr int64_t kTile = kThreads * kPerThread;

// Unsigned, so that int64 wraps as it does in torch.
using Sum = unsigned long long;

// The sum of `value` over the block's earlier threads.
__device__ Sum sum_before(Sum value) {
  __shared__ Sum warp_totals[kWarpsPerBlock];
  const int lane = lane_in_warp(), warp = threadIdx.x / kWarp;
  Sum through = value;
  for (int step = 1; step < kWarp; step *= 2) {
    const Sum earlier = __shfl_up_sync(kAllLanes, through, step);
    if (lane >= step) through += earlier;
  }
  if (lane == kWarp - 1) warp_totals[warp] = through;
  __syncthreads();
  for (int w = 0; w < warp; ++w) through += warp_totals[w];
  return through - value;
}

// A thread's entries of `in`, which is [rows, count]. Each block has one tile of one row.
struct Share {
  __device__ Share(Ints in, int64_t count, int64_t tiles)
      : row(blockIdx.x / tiles), tile(blockIdx.x % tiles) {
    first = tile * kTile + threadIdx.x * kPerThread;
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      values[k] = first + k < count ? in[row * count + first + k] : 0;
      total += values[k];
    }
  }

  int64_t row, tile, first;
  Sum values[kPerThread];
  Sum total = 0;
};

__global__ void __launch_bounds__(kThreads)
    sum_tiles(Ints in, int64_t count, int64_t tiles, int64_t* totals) {
  const Share share(in, count, tiles);
  const Sum before = sum_before(share.total);
  if (threadIdx.x == kThreads - 1) totals[blockIdx.x] = before + share.total;
}

// `starts` is [rows, tiles + 1], or null for one tile.
__global__ void __launch_bounds__(kThreads)
    scan_tiles(Ints in, Ints out, int64_t count, int64_t tiles, const int64_t* starts, int* fault) {
  const Share share(in, count, tiles);
  Sum sum = sum_before(share.total);
  if (starts) sum += starts[share.row * (tiles + 1) + share.tile];
  if (share.first == 0) out.set(share.row * (count + 1), 0);
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    if (share.first + k >= count) break;
    sum += share.values[k];
    if (!out.holds(sum)) *fault = 1;
    out.set(share.row * (count + 1) + share.first + k + 1, sum);
  }
}

// The first sum that wrapped round is not the one before it plus its term.
__global__ void __launch_bounds__(kThreads)
    find_overflow(Ints in, Ints out, int64_t count, int* fault) {
  const int64_t i = thread_in_grid();
  if (i < count && out[i] + in[i] != out[i + 1]) *fault = 1;
}

// CUB scans one row in a single pass.
template <class Word>
void scan_with_cub(Ints in, Ints out, int64_t count, Arena& arena, cudaStream_t stream) {
  check(cudaMemsetAsync(out.data, 0, sizeof(Word), stream), "a memset");
  with_scratch("the scan", arena, [&](void* scratch, size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(scratch, bytes, static_cast<const Word*>(in.data),
                                         static_cast<Word*>(out.data) + 1, count, stream);
  });
}

}  // namespace

void CudaBackend::cumsum(Ints in, Ints out, int64_t rows, int64_t count) {
  if (rows == 1 && count > kTile && in.wide == out.wide && experimental()) {
    const auto stream = static_cast<cudaStream_t>(stream_);
    if (in.wide) return scan_with_cub<uint64_t>(in, out, count, arena_, stream);
    scan_with_cub<uint32_t>(in, out, count, arena_, stream);
    launch("find_overflow", find_overflow, ceil_div(count, kThreads), stream_, in, out, count,
           fault());
    return;
  }
  const int64_t tiles = count > kTile ? ceil_div(count, kTile) : 1;
  int64_t* starts = nullptr;
  if (tiles > 1) {
    int64_t* totals = arena_.array<int64_t>(rows * tiles);
    starts = arena_.array<int64_t>(rows * (tiles + 1));
    launch("sum_tiles", sum_tiles, rows * tiles, stream_, in, count, tiles, totals);
    cumsum({totals, true}, {starts, true}, rows, tiles);
  }
  launch("scan_tiles", scan_tiles, rows * tiles, stream_, in, out, count, tiles, starts,
         out.wide ? nullptr : fault());
}

}  // namespace ulpwatch::cuda
