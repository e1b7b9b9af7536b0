// The indices of a lookup, sorted by row, as the backward's kernels read them.
#pragma once

#include "cuda/embedding.cuh"

namespace ulpwatch::cuda {

// A run of this many equal rows or more gets a whole block.
constexpr int64_t kLongRun = kThreads;

// One use of a row: its gradient gains scale * grad[slice:].
struct alignas(16) Occurrence {
  int64_t slice;
  float scale;
  int feature;
};

template <class T>
struct Sorted {
  // The first position in (low, high] whose row is above `row`, given that low's is not.
  __device__ __forceinline__ int64_t first_above(uint64_t row, int64_t low, int64_t high) const {
    const auto above = [&](int64_t k) { return rows[low + k] > row ? 1 : 0; };
    return low + owner_of(0, high - low, above) + 1;
  }
  __device__ __forceinline__ bool starts_long_run(int64_t i) const {
    return i + kLongRun <= count && rows[i + kLongRun - 1] == rows[i];
  }

  const uint64_t* rows;  // Counted over all tables.
  const int64_t* positions;
  const Occurrence* occurrences;  // By position.
  int64_t count;
  const FeaturePlan* plans;
  const T* grad;
  // Features that share a table may differ in alignment, and one run mixes them.
  const uint8_t* aligned_tables;
  const int* fault;
};

// Updates the rows of the runs that are not long, from a compact list of runs. `lanes` are those
// that the widest row of a misaligned table needs, and of an aligned one, or 0 if there is none.
template <class T>
void update_listed_runs(const Sorted<T>& sorted, const Update& update, const int (&lanes)[2],
                        int64_t total_rows, Arena& arena, void* stream);

}  // namespace ulpwatch::cuda
