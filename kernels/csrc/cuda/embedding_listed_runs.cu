// The update of short runs, laid out so that few loads depend on each other. The occurrences are
// put in sorted order and the runs are listed. A run then gets only the lanes that its row needs,
// and they load the row while they sum its gradient. Each sum has the order of the default kernel.
#include <cub/device/device_select.cuh>

#include "cuda/sorted_rows.cuh"

namespace ulpwatch::cuda {
namespace {

struct Runs {
  const int64_t* starts;
  const int64_t* count;           // On the device, so that the host need not wait for it.
  const Occurrence* occurrences;  // In sorted order.
};

__global__ void __launch_bounds__(kThreads)
    mark_runs(const uint64_t* rows, const int64_t* positions, const Occurrence* occurrences,
              int64_t count, Occurrence* in_order, int64_t* places, uint8_t* is_start) {
  const int64_t i = thread_in_grid();
  if (i >= count) return;
  in_order[i] = occurrences[positions[i]];
  places[i] = i;
  is_start[i] = i == 0 || rows[i - 1] != rows[i];
}

template <class T, int N>
__device__ __forceinline__ void sum_run(const Occurrence* begin, const Occurrence* end,
                                        const T* grad, float (&g)[N]) {
#pragma unroll
  for (int k = 0; k < N; ++k) g[k] = 0;
#pragma unroll 2
  for (const Occurrence* at = begin; at < end; ++at) {
    const Occurrence one = *at;
    const auto slice = Pack<T, N>::load(grad + one.slice);
#pragma unroll
    for (int k = 0; k < N; ++k) g[k] = fmaf(slice[k], one.scale, g[k]);
  }
}

// Group i takes run i. N is 1 for the misaligned tables, and a launch skips the other kind.
template <class T, int N>
__global__ void __launch_bounds__(kThreads, 5)
    update_runs(Sorted<T> sorted, Runs runs, int lanes, Update update) {
  const Group group(lanes);
  const int64_t run = thread_in_grid() >> (__ffs(lanes) - 1), count = *runs.count;
  if (run >= count || *sorted.fault) return;
  const int64_t first = runs.starts[run];
  const int64_t length = (run + 1 < count ? runs.starts[run + 1] : sorted.count) - first;
  const Occurrence *begin = runs.occurrences + first, *end = begin + length;
  const int64_t number = static_cast<int64_t>(sorted.rows[first]);
  const Feature& f = sorted.plans[begin->feature].feature;
  const int64_t width = f.width, tile = lanes * N, mine = group.lane * N;
  if (length >= kLongRun || width == 0 || (sorted.aligned_tables[f.table] != 0) != (N > 1)) return;

  T* row = static_cast<T*>(update.tables) + f.table_start + (number - f.first_row) * width;
  const bool adagrad = update.rule == Update::Rule::kRowwiseAdagrad;
  const bool stores = update.rule == Update::Rule::kStore;
  auto old = !stores && mine < width ? Pack<T, N>::load(row + mine) : Pack<T, N>{};
  float m = adagrad && group.lane == 0 ? update.momentum[number] : 0.0f;

  // The rate needs the whole row's gradient. Going right to left leaves the first tile, which is
  // usually the only one, in registers.
  float g[N] = {}, squares = 0, rate = update.lr;
  int64_t column = mine;
  while (adagrad && column + tile < width) column += tile;
  for (; column >= 0 && column < width; column -= tile) {
    sum_run(begin, end, sorted.grad + column, g);
#pragma unroll
    for (int k = 0; k < N; ++k) squares = fmaf(g[k], g[k], squares);
  }
  if (adagrad) {
    m += group.sum(squares) / static_cast<float>(width);
    if (group.lane == 0) update.momentum[number] = m;
    rate = group.from_lane(rate / (sqrtf(m) + update.eps), 0);
  }
  for (column = mine; column < width; column += tile) {
    if (column > mine) {
      if (!stores) old = Pack<T, N>::load(row + column);
      sum_run(begin, end, sorted.grad + column, g);
    }
#pragma unroll
    for (int k = 0; k < N; ++k) g[k] = stores ? g[k] : fmaf(g[k], -rate, old[k]);
    Pack<T, N>::rounded(g).store(row + column);
  }
}

}  // namespace

template <class T>
void update_listed_runs(const Sorted<T>& sorted, const Update& update, const int (&lanes)[2],
                        int64_t total_rows, Arena& arena, void* stream) {
  const int64_t count = sorted.count;
  if (count == 0) return;
  // After a fault every bad index counts as row 0, which need not exist.
  const int64_t most_runs = lesser(count, total_rows + 1);
  Occurrence* in_order = arena.array<Occurrence>(count);
  int64_t* places = arena.array<int64_t>(count);
  uint8_t* is_start = arena.array<uint8_t>(count);
  int64_t *starts = arena.array<int64_t>(most_runs), *found = arena.array<int64_t>(1);
  launch("mark_runs", mark_runs, ceil_div(count, kThreads), stream, sorted.rows, sorted.positions,
         sorted.occurrences, count, in_order, places, is_start);
  with_scratch("listing the runs", arena, [&](void* scratch, size_t& bytes) {
    return cub::DeviceSelect::Flagged(scratch, bytes, places, is_start, starts, found, count,
                                      static_cast<cudaStream_t>(stream));
  });
  const Runs runs{starts, found, in_order};
  launch("update_runs", update_runs<T, 1>, ceil_div(most_runs * lanes[0], kThreads), stream, sorted,
         runs, lanes[0], update);
  launch("update_runs", update_runs<T, kWide<T>>, ceil_div(most_runs * lanes[1], kThreads), stream,
         sorted, runs, lanes[1], update);
}

#define UW_INSTANTIATE(T)                                                                      \
  template void update_listed_runs(const Sorted<T>&, const Update&, const int (&)[2], int64_t, \
                                   Arena&, void*);
UW_INSTANTIATE(float)
UW_INSTANTIATE(__half)
UW_INSTANTIATE(__nv_bfloat16)

}  // namespace ulpwatch::cuda
