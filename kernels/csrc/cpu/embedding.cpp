// The passes that go bag by bag: the forward, and the per-sample weights' gradient.
#include <algorithm>

#include "cpu/backend.h"
#include "cpu/parallel.h"
#include "cpu/rows.h"

namespace ulpwatch::cpu {
namespace {

// Few enough that they are still in cache when the kernel reads them after the check.
constexpr int64_t kIndicesPerTask = 4096;

template <class Index>
bool all_below(const Index* indices, int64_t begin, int64_t end, int64_t rows) {
  // A sign bit appears exactly when an index is negative or past the last row. This vectorises
  // without 64-bit comparisons.
  uint64_t signs = 0;
  for (int64_t i = begin; i < end; ++i) {
    const uint64_t index = static_cast<int64_t>(indices[i]);
    signs |= index | (static_cast<uint64_t>(rows) - 1 - index);
  }
  return signs >> 63 == 0;
}

bool sound(const Lookup& lookup, const Bags& bags) {
  for (int64_t bag = bags.first; bag < bags.last; ++bag) {
    if (!lookup.well_formed(bag, lookup.offset(bag), lookup.offset(bag + 1))) return false;
  }
  const int64_t begin = lookup.offset(bags.first), end = lookup.offset(bags.last);
  const void* indices = lookup.indices.data;
  const int64_t rows = bags.feature->rows;
  return lookup.indices.wide ? all_below(static_cast<const int64_t*>(indices), begin, end, rows)
                             : all_below(static_cast<const int32_t*>(indices), begin, end, rows);
}

}  // namespace

template <class Visit>
void CpuBackend::for_checked_bags(const Lookup& lookup, Visit visit) {
  int64_t widest = 1;
  for (int64_t t = 0; t < lookup.num_features; ++t) {
    widest = std::max(widest, lookup.features[t].width);
  }
  const int64_t items = lookup.num_indices + lookup.num_bags;
  const int64_t workers = workers_for(items * lesser(widest, kGrain));
  const int64_t per_task = lesser(kIndicesPerTask, items / (4 * workers) + 1);

  std::vector<Bags> tasks;
  for (int64_t t = 0; t < lookup.num_features; ++t) {
    const Feature& f = lookup.features[t];
    if (f.bags == 0) continue;
    const int64_t last = f.first_bag + f.bags;
    // The offsets are not checked yet, so they only guide the split.
    const auto clamped = [&](int64_t bag) {
      return std::clamp<int64_t>(lookup.offset(bag), 0, lookup.num_indices);
    };
    const int64_t indices = std::max<int64_t>(clamped(last) - clamped(f.first_bag), 0);
    const int64_t step = ceil_div(f.bags, ceil_div(indices + f.bags, per_task));
    for (int64_t bag = f.first_bag; bag < last; bag += step) {
      tasks.push_back({&f, bag, lesser(bag + step, last)});
    }
  }
  parallel_tasks(tasks.size(), workers, [&](int64_t task, int64_t) {
    if (sound(lookup, tasks[task])) {
      visit(tasks[task]);
    } else {
      fault_ = true;
    }
  });
}

void CpuBackend::check_bags(const Lookup& lookup) {
  for_checked_bags(lookup, [](const Bags&) {});
}

void CpuBackend::lookup(const Lookup& lookup, const void* tables, void* out) {
  const RowKernels kernels = row_kernels(lookup.type);
  const auto kernel = lookup.pooled() ? kernels.pool : kernels.copy;
  for_checked_bags(lookup, [&](const Bags& bags) { kernel(lookup, bags, tables, out); });
}

void CpuBackend::sample_weight_gradient(const Lookup& lookup, const void* tables, const void* grad,
                                        float* out) {
  const auto dot = row_kernels(lookup.type).dot;
  for_checked_bags(lookup, [&](const Bags& bags) { dot(lookup, bags, tables, grad, out); });
}

}  // namespace ulpwatch::cpu
