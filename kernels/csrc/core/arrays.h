// Element types and integer arrays, as the CPU and CUDA kernels both see them.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define UW_INLINE __host__ __device__ __forceinline__
#else
// Forced, so that no out-of-line copy built for AVX-512 can reach a machine without it.
#define UW_INLINE inline __attribute__((always_inline))
#endif

namespace ulpwatch {

enum class FloatType { kFloat32, kFloat16, kBFloat16, kFloat64 };

UW_INLINE int64_t size_of(FloatType type) {
  return type == FloatType::kFloat64 ? 8 : type == FloatType::kFloat32 ? 4 : 2;
}

UW_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
UW_INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

// Whether 0 <= value < limit.
UW_INLINE bool below(int64_t value, int64_t limit) {
  return static_cast<uint64_t>(value) < static_cast<uint64_t>(limit);
}

// How many bits it takes to tell `count` values apart.
UW_INLINE int bits_for(int64_t count) {
  int bits = 1;
  while (bits < 63 && (int64_t{1} << bits) < count) ++bits;
  return bits;
}

// An array of int32 or int64. The branch is uniform and costs far less than the memory access
// that follows it, and it halves the number of kernels to compile.
struct Ints {
  void* data;
  bool wide;

  UW_INLINE int64_t operator[](int64_t i) const {
    return wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }

  UW_INLINE void set(int64_t i, int64_t value) const {
    if (wide) {
      static_cast<int64_t*>(data)[i] = value;
    } else {
      static_cast<int32_t*>(data)[i] = static_cast<int32_t>(value);
    }
  }

  UW_INLINE bool holds(int64_t value) const { return wide || value == static_cast<int32_t>(value); }
};

// The last i in [0, count) with start(i) <= position, which skips empty ranges. It stays inside
// [0, count) even if the starts are not sorted.
template <class Start>
UW_INLINE int64_t owner_of(int64_t position, int64_t count, Start start) {
  int64_t low = 0, high = count;
  while (high - low > 1) {
    const int64_t middle = low + (high - low) / 2;
    if (start(middle) <= position) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace ulpwatch
