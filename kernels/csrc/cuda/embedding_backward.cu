// The pass that goes row by row. The indices are sorted by row, stably, and each run of equal
// rows is summed and applied by one warp, or by one block if it is long. There are no atomics,
// and the order of every sum is fixed.
#include <algorithm>

#include "cuda/backend.h"
#include "cuda/sorted_rows.cuh"

namespace ulpwatch::cuda {
namespace {

// Thread i checks bag i and describes index i.
__global__ void __launch_bounds__(kThreads)
    list_occurrences(Lookup lookup, const FeaturePlan* plans, uint64_t* rows, int64_t* positions,
                     Occurrence* occurrences, int* fault) {
  const int64_t i = thread_in_grid();
  if (i < lookup.num_bags && !lookup.well_formed(i, lookup.offset(i), lookup.offset(i + 1))) {
    *fault = 1;
  }
  if (i >= lookup.num_indices) return;
  const int64_t bag = owner_of(i, lookup.num_bags, [&](int64_t b) { return lookup.offset(b); });
  const int64_t t =
      owner_of(bag, lookup.num_features, [&](int64_t k) { return plans[k].feature.first_bag; });
  const Feature& f = plans[t].feature;
  const int64_t index = lookup.indices[i], begin = lookup.offset(bag), end = lookup.offset(bag + 1);
  const bool sound = below(index, f.rows) && lookup.well_formed(bag, begin, end);
  if (!sound) *fault = 1;
  rows[i] = sound ? f.first_row + index : 0;
  positions[i] = i;
  const float share = sound ? 1.0f / lookup.divisor(end - begin) : 0.0f;
  occurrences[i] = {lookup.slice(f, bag, i), lookup.sample_weight(i) * share, static_cast<int>(t)};
}

// The gradient of the lane's N columns, over the occurrences in [begin, end).
template <class T, int N>
__device__ __forceinline__ void sum_slices(const Sorted<T>& sorted, int64_t begin, int64_t end,
                                           int64_t column, int64_t width, float (&g)[N]) {
  const Group warp(kWarp);
#pragma unroll
  for (int k = 0; k < N; ++k) g[k] = 0;
  for (int64_t first = begin; first < end; first += kWarp) {
    Occurrence mine = {-1, 0.0f, 0};
    if (first + warp.lane < end) mine = sorted.occurrences[sorted.positions[first + warp.lane]];
    const int count = static_cast<int>(lesser(kWarp, end - first));
    add_rows(warp, count, mine.slice, mine.scale, sorted.grad + column, column >= width, g);
  }
}

struct WarpTeam {
  __device__ __forceinline__ bool writes() const { return true; }

  template <class T, int N>
  __device__ __forceinline__ void sum(const Sorted<T>& sorted, int64_t column, int64_t width,
                                      float (&g)[N]) const {
    sum_slices(sorted, begin, end, column, width, g);
  }

  int64_t begin, end;
};

// Each warp sums a part of the run. The first adds the parts up, and it alone has the result.
struct BlockTeam {
  __device__ __forceinline__ bool writes() const { return threadIdx.x < kWarp; }

  template <class T, int N>
  __device__ __forceinline__ void sum(const Sorted<T>& sorted, int64_t column, int64_t width,
                                      float (&g)[N]) const {
    __shared__ float parts[kWarpsPerBlock][N][kWarp];
    const int warp = threadIdx.x / kWarp, lane = lane_in_warp();
    const int64_t share = ceil_div(end - begin, kWarpsPerBlock), first = begin + warp * share;
    sum_slices(sorted, first, lesser(first + share, end), column, width, g);
#pragma unroll
    for (int k = 0; k < N; ++k) parts[warp][k][lane] = g[k];
    __syncthreads();
    for (int w = 1; writes() && w < kWarpsPerBlock; ++w) {
#pragma unroll
      for (int k = 0; k < N; ++k) g[k] += parts[w][k][lane];
    }
    __syncthreads();
  }

  int64_t begin, end;
};

template <class T, int N, class Team>
__device__ __forceinline__ void update_row(const Sorted<T>& sorted, const Team& team, T* row,
                                           int64_t width, float* momentum, const Update& update) {
  constexpr int64_t kTile = kWarp * N;
  const Group warp(kWarp);
  const bool adagrad = update.rule == Update::Rule::kRowwiseAdagrad;
  float g[N], rate = update.lr;
  if (adagrad) {
    // The rate needs the whole row's gradient. Going right to left leaves the first tile, which
    // is usually the only one, in registers.
    float squares = 0;
    for (int64_t tile = (width - 1) / kTile * kTile; tile >= 0; tile -= kTile) {
      team.sum(sorted, tile + warp.lane * N, width, g);
#pragma unroll
      for (int k = 0; k < N; ++k) squares = fmaf(g[k], g[k], squares);
    }
    squares = warp.sum(squares);
    if (team.writes() && warp.lane == 0) {
      const float m = *momentum + squares / static_cast<float>(width);
      *momentum = m;
      rate /= sqrtf(m) + update.eps;
    }
    rate = warp.from_lane(rate, 0);
  }
  for (int64_t tile = 0; tile < width; tile += kTile) {
    const int64_t column = tile + warp.lane * N;
    if (!adagrad || tile > 0) team.sum(sorted, column, width, g);
    if (!team.writes() || column >= width) continue;
    if (update.rule != Update::Rule::kStore) {
      const auto old = Pack<T, N>::load(row + column);
#pragma unroll
      for (int k = 0; k < N; ++k) g[k] = fmaf(g[k], -rate, old[k]);
    }
    Pack<T, N>::rounded(g).store(row + column);
  }
}

template <class T, class Team>
__device__ __forceinline__ void update_run(const Sorted<T>& sorted, const Team& team,
                                           const Update& update) {
  const Feature& f = sorted.plans[sorted.occurrences[sorted.positions[team.begin]].feature].feature;
  const int64_t number = static_cast<int64_t>(sorted.rows[team.begin]), width = f.width;
  if (width == 0) return;
  T* row = static_cast<T*>(update.tables) + f.table_start + (number - f.first_row) * width;
  float* momentum = update.momentum ? update.momentum + number : nullptr;
  if (sorted.aligned_tables[f.table]) {
    update_row<T, kWide<T>>(sorted, team, row, width, momentum, update);
  } else {
    update_row<T, 1>(sorted, team, row, width, momentum, update);
  }
}

// Warp i takes the run that starts at position i, if there is one.
template <class T>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    update_short_runs(Sorted<T> sorted, Update update) {
  const int64_t begin = warp_in_grid();
  if (begin >= sorted.count || *sorted.fault) return;
  const uint64_t row = sorted.rows[begin];
  if ((begin > 0 && sorted.rows[begin - 1] == row) || sorted.starts_long_run(begin)) return;
  int64_t end = begin + 1;
  if (end < sorted.count && sorted.rows[end] == row) {
    end = sorted.first_above(row, end, lesser(begin + kLongRun, sorted.count));
  }
  update_run(sorted, WarpTeam{begin, end}, update);
}

// A long run covers at least one multiple of kLongRun. It goes to the block of the first.
template <class T>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    update_long_runs(Sorted<T> sorted, Update update) {
  if (*sorted.fault) return;
  const int64_t mark = blockIdx.x * kLongRun;
  const uint64_t row = sorted.rows[mark];
  if (mark > 0 && sorted.rows[mark - kLongRun] == row) return;
  // It also reaches half its length to one side, which spares most blocks the search below.
  constexpr int64_t kHalf = kLongRun / 2;
  const bool left = mark > 0 && sorted.rows[mark - kHalf] == row;
  if (!left && (mark + kHalf >= sorted.count || sorted.rows[mark + kHalf] != row)) return;
  const int64_t begin = mark > 0 ? sorted.first_above(row - 1, mark - kLongRun, mark) : 0;
  if (!sorted.starts_long_run(begin)) return;
  update_run(sorted, BlockTeam{begin, sorted.first_above(row, mark, sorted.count)}, update);
}

}  // namespace

void CudaBackend::update_rows(const Lookup& lookup, const void* grad, const Update& update) {
  const int64_t count = lookup.num_indices;
  const Plan plan = plan_features(*this, arena_, lookup, update.tables, grad);
  Pairs pairs = new_pairs(count);
  Occurrence* occurrences = arena_.array<Occurrence>(count);
  const int64_t threads = count > lookup.num_bags ? count : lookup.num_bags;
  launch("list_occurrences", list_occurrences, ceil_div(threads, kThreads), stream_, lookup,
         plan.features, pairs.keys, pairs.values, occurrences, fault());
  pairs = sorted(pairs, count, lookup.total_rows);

  std::vector<uint8_t> aligned_tables;
  for (int64_t t = 0; t < lookup.num_features; ++t) {
    const Feature& f = lookup.features[t];
    if (aligned_tables.size() <= static_cast<size_t>(f.table))
      aligned_tables.resize(f.table + 1, 1);
    aligned_tables[f.table] &= is_aligned(lookup, f, update.tables, grad);
  }
  const uint8_t* aligned = ulpwatch::upload(*this, arena_, aligned_tables);
  int lanes[2] = {};
  for (int64_t t = 0; t < lookup.num_features; ++t) {
    const Feature& f = lookup.features[t];
    int& most = lanes[aligned_tables[f.table]];
    most = std::max(most, lanes_for(f.width, lookup.type, aligned_tables[f.table]));
  }

  // The fault word is final by now, so after a fault these two write nothing.
  with_table_type(lookup.type, [&](auto element) {
    using T = decltype(element);
    const Sorted<T> runs{pairs.keys, pairs.values,  occurrences,
                         count,      plan.features, static_cast<const T*>(grad),
                         aligned,    fault()};
    launch("update_long_runs", update_long_runs<T>, ceil_div(count, kLongRun), stream_, runs,
           update);
    if (experimental()) {
      update_listed_runs(runs, update, lanes, lookup.total_rows, arena_, stream_);
      return;
    }
    launch("update_short_runs", update_short_runs<T>, ceil_div(count, kWarpsPerBlock), stream_,
           runs, update);
  });
}

}  // namespace ulpwatch::cuda
