// The passes that go bag by bag. One launch serves all tables: a warp takes a bag, or several
// bags if the rows are narrow.
#include "cuda/backend.h"
#include "cuda/embedding.cuh"

namespace ulpwatch::cuda {
namespace {

// One bag with sound offsets, and the lanes that share it.
struct Bag {
  // Where the row that `position` names starts in the tables, or -1 for an index out of range.
  __device__ __forceinline__ int64_t row_start(const Lookup& lookup, int64_t position) const {
    const int64_t index = lookup.indices[position];
    if (below(index, f.rows)) return f.table_start + index * f.width;
    *fault = 1;
    return -1;
  }

  const Feature& f;
  Group group;
  int64_t number, begin, end;
  int* fault;
};

template <class T>
struct Pool {
  using Element = T;

  template <int N>
  __device__ __forceinline__ void run(const Lookup& lookup, const Bag& bag) const {
    const Group& group = bag.group;
    const int64_t width = bag.f.width;
    for (int64_t tile = 0; tile == 0 || tile < width; tile += group.size * N) {
      const int64_t column = tile + group.lane * N;
      float sum[N] = {};
      for (int64_t first = bag.begin; first < bag.end; first += group.size) {
        // Each lane fetches one index, and shuffles pass them round.
        const int64_t mine = first + group.lane;
        const int64_t start = mine < bag.end ? bag.row_start(lookup, mine) : -1;
        const float scale = mine < bag.end ? lookup.sample_weight(mine) : 0.0f;
        const int count = static_cast<int>(lesser(group.size, bag.end - first));
        add_rows(group, count, start, scale, tables + column, column >= width, sum);
      }
      if (column >= width) continue;
      if (lookup.pooling == Pooling::kMean) {
        const float divisor = lookup.divisor(bag.end - bag.begin);
#pragma unroll
        for (int k = 0; k < N; ++k) sum[k] /= divisor;
      }
      Pack<T, N>::rounded(sum).store(out + lookup.slice(bag.f, bag.number, bag.begin) + column);
    }
  }

  const T* tables;
  T* out;
};

template <class T>
struct Copy {
  using Element = T;

  template <int N>
  __device__ __forceinline__ void run(const Lookup& lookup, const Bag& bag) const {
    for (int64_t i = bag.begin; i < bag.end; ++i) {
      const int64_t start = bag.row_start(lookup, i);
      if (start < 0) continue;
      T* to = out + lookup.slice(bag.f, bag.number, i);
      for (int64_t c = bag.group.lane * N; c < bag.f.width; c += bag.group.size * N) {
        Pack<T, N>::load(tables + start + c).store(to + c);
      }
    }
  }

  const T* tables;
  T* out;
};

template <class T>
struct Dot {
  using Element = T;

  template <int N>
  __device__ __forceinline__ void run(const Lookup& lookup, const Bag& bag) const {
    const T* slice = grad + lookup.slice(bag.f, bag.number, bag.begin);
    for (int64_t i = bag.begin; i < bag.end; ++i) {
      const int64_t start = bag.row_start(lookup, i);
      if (start < 0) continue;
      float sum = 0;
      for (int64_t c = bag.group.lane * N; c < bag.f.width; c += bag.group.size * N) {
        const auto row = Pack<T, N>::load(tables + start + c), g = Pack<T, N>::load(slice + c);
#pragma unroll
        for (int k = 0; k < N; ++k) sum = fmaf(row[k], g[k], sum);
      }
      sum = bag.group.sum(sum);
      if (bag.group.lane == 0) out[i] = sum / lookup.divisor(bag.end - bag.begin);
    }
  }

  const T* tables;
  const T* grad;
  float* out;
};

template <class Pass>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    visit_bags(Lookup lookup, Plan plan, Pass pass, int* fault) {
  const int64_t warp = warp_in_grid();
  if (warp >= plan.warps) return;
  const FeaturePlan& mine = plan.features[owner_of(
      warp, lookup.num_features, [&](int64_t t) { return plan.features[t].first_warp; })];
  const Feature f = mine.feature;
  const int lanes = mine.lanes;
  const int64_t b = (warp - mine.first_warp) * (kWarp / lanes) + lane_in_warp() / lanes;
  if (b >= f.bags) return;

  const int64_t number = f.first_bag + b;
  const Bag bag{f, Group(lanes), number, lookup.offset(number), lookup.offset(number + 1), fault};
  if (!lookup.well_formed(number, bag.begin, bag.end)) {
    *fault = 1;
  } else if (mine.aligned) {
    pass.template run<kWide<typename Pass::Element>>(lookup, bag);
  } else {
    pass.template run<1>(lookup, bag);
  }
}

template <class Pass>
void launch_pass(const char* name, const Lookup& lookup, Plan plan, Pass pass, int* fault,
                 void* stream) {
  launch(name, visit_bags<Pass>, ceil_div(plan.warps, kWarpsPerBlock), stream, lookup, plan, pass,
         fault);
}

}  // namespace

void CudaBackend::lookup(const Lookup& lookup, const void* tables, void* out) {
  const Plan plan = plan_features(*this, arena_, lookup, tables, out);
  with_table_type(lookup.type, [&](auto element) {
    using T = decltype(element);
    const T* from = static_cast<const T*>(tables);
    T* to = static_cast<T*>(out);
    if (lookup.pooled()) {
      launch_pass("the pooled lookup", lookup, plan, Pool<T>{from, to}, fault(), stream_);
    } else {
      launch_pass("the unpooled lookup", lookup, plan, Copy<T>{from, to}, fault(), stream_);
    }
  });
}

void CudaBackend::sample_weight_gradient(const Lookup& lookup, const void* tables, const void* grad,
                                         float* out) {
  const Plan plan = plan_features(*this, arena_, lookup, tables, grad);
  with_table_type(lookup.type, [&](auto element) {
    using T = decltype(element);
    const Dot<T> dot{static_cast<const T*>(tables), static_cast<const T*>(grad), out};
    launch_pass("the per-sample weights' gradient", lookup, plan, dot, fault(), stream_);
  });
}

}  // namespace ulpwatch::cuda
