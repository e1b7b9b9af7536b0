// Loops over torch's intra-op threads.
#pragma once

#include <torch/csrc/stable/c/shim.h>

#include <atomic>
#include <stdexcept>

#include "core/arrays.h"

namespace ulpwatch::cpu {

// Elements of work below which waking another thread costs more than it saves.
constexpr int64_t kGrain = 1 << 15;

// Calls body(begin, end) on disjoint ranges of at least `grain` that cover [0, count).
template <class Body>
void parallel_ranges(int64_t count, int64_t grain, Body body) {
  if (count <= 0) return;
  if (count <= grain) return body(0, count);
  const auto run = [](int64_t begin, int64_t end, void* f) {
    (*static_cast<Body*>(f))(begin, end);
  };
  if (torch_parallel_for(0, count, grain, run, &body) != AOTI_TORCH_SUCCESS) {
    throw std::runtime_error("ulpwatch_kernels: a parallel loop failed");
  }
}

// How many threads `work` elements deserve.
inline int64_t workers_for(int64_t work) {
  uint32_t threads = 1;
  torch_get_num_threads(&threads);
  return lesser(threads, work / kGrain + 1);
}

// Calls body(task, worker) for each task. Workers take the next task as they come free, since
// ragged bags and hot rows make the cost of a task hard to predict.
template <class Body>
void parallel_tasks(int64_t tasks, int64_t workers, Body body) {
  std::atomic<int64_t> next{0};
  parallel_ranges(lesser(workers, tasks), 1, [&](int64_t worker, int64_t) {
    for (int64_t task; (task = next.fetch_add(1, std::memory_order_relaxed)) < tasks;) {
      body(task, worker);
    }
  });
}

}  // namespace ulpwatch::cpu
