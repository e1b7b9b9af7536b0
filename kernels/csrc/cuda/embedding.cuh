// How the features of a lookup are laid over the grid.
#pragma once

#include "core/backend.h"
#include "cuda/elements.cuh"

namespace ulpwatch::cuda {

// Loads that a lane issues before it uses the first, to keep enough bytes in flight.
constexpr int kInFlight = 4;
// Allows 80 registers a thread. Left to itself the compiler aims at 64, and spills.
constexpr int kBlocksPerSm = 3;

struct FeaturePlan {
  Feature feature;
  int64_t first_warp;
  int lanes;     // That share a bag.
  bool aligned;  // Each of its rows and output slices starts at a multiple of 16 bytes.
};

struct Plan {
  const FeaturePlan* features;  // On the device.
  int64_t warps;
};

// `slices` is the output or its gradient.
inline bool is_aligned(const Lookup& lookup, const Feature& f, const void* tables,
                       const void* slices) {
  const int64_t bytes =
      (f.table_start | f.width | f.out_start | f.out_stride) * size_of(lookup.type);
  return (reinterpret_cast<uintptr_t>(tables) | reinterpret_cast<uintptr_t>(slices) | bytes) % 16 ==
         0;
}

// Enough lanes to cover a row, up to a warp.
inline int lanes_for(int64_t width, FloatType type, bool aligned) {
  const int64_t packs = aligned ? width * size_of(type) / 16 : width;
  int lanes = 1;
  while (lanes < kWarp && lanes < packs) lanes *= 2;
  return lanes;
}

inline Plan plan_features(Backend& backend, Arena& arena, const Lookup& lookup, const void* tables,
                          const void* slices) {
  std::vector<FeaturePlan> plans;
  int64_t warps = 0;
  for (int64_t t = 0; t < lookup.num_features; ++t) {
    const Feature& f = lookup.features[t];
    const bool aligned = is_aligned(lookup, f, tables, slices);
    const int lanes = lanes_for(f.width, lookup.type, aligned);
    plans.push_back({f, warps, lanes, aligned});
    warps += ceil_div(f.bags, kWarp / lanes);
  }
  return {upload(backend, arena, plans), warps};
}

// Adds scale(i) * row(i) to `sum` for i in [0, count), in order. Lane i of the group holds term
// i's `start`, in elements from `base`, and its `scale`; a negative start means no term. Each lane
// reads the pack at its own `base`, unless it is idle.
template <class T, int N>
__device__ __forceinline__ void add_rows(const Group& group, int count, int64_t start, float scale,
                                         const T* base, bool idle, float (&sum)[N]) {
  for (int i = 0; i < count; i += kInFlight) {
    Pack<T, N> packs[kInFlight];
    float scales[kInFlight];
#pragma unroll
    for (int u = 0; u < kInFlight; ++u) {
      const int64_t at = group.from_lane(start, i + u);
      const float factor = group.from_lane(scale, i + u);
      const bool present = i + u < count && at >= 0 && !idle;
      packs[u] = present ? Pack<T, N>::load(base + at) : Pack<T, N>{};
      scales[u] = present ? factor : 0.0f;
    }
#pragma unroll
    for (int u = 0; u < kInFlight; ++u) {
#pragma unroll
      for (int k = 0; k < N; ++k) sum[k] = fmaf(packs[u][k], scales[u], sum[k]);
    }
  }
}

}  // namespace ulpwatch::cuda
