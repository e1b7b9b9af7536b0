// The contract of CUB's sort: stable, on the given bits only, and into either buffer.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace cub {

template <class T>
struct DoubleBuffer {
  DoubleBuffer(T* first, T* second) : current(first), alternate(second) {}
  T* Current() const { return current; }

  void reorder(const std::vector<int64_t>& order) {
    for (size_t i = 0; i < order.size(); ++i) alternate[i] = current[order[i]];
    std::fill_n(current, order.size(), T(-1));
    std::swap(current, alternate);
  }

  T* current;
  T* alternate;
};

struct DeviceRadixSort {
  template <class Key, class Value>
  static cudaError_t SortPairs(void* scratch, size_t& bytes, DoubleBuffer<Key>& keys,
                               DoubleBuffer<Value>& values, int64_t count, int begin_bit,
                               int end_bit, cudaStream_t) {
    if (!scratch) {
      bytes = 100;
      return cudaSuccess;
    }
    memset(scratch, 0, bytes);
    const auto digits = [&](int64_t i) {
      return keys.Current()[i] << (64 - end_bit) >> (64 - end_bit + begin_bit);
    };
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return digits(a) < digits(b); });
    keys.reorder(order);
    values.reorder(order);
    return cudaSuccess;
  }
};

}  // namespace cub
