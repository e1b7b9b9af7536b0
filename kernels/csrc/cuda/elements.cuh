// Loads and stores of table elements, as floats.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/launch.cuh"

namespace ulpwatch::cuda {

__device__ __forceinline__ double widen(double x) { return x; }
__device__ __forceinline__ float widen(float x) { return x; }
__device__ __forceinline__ float widen(__half x) { return __half2float(x); }
__device__ __forceinline__ float widen(__nv_bfloat16 x) { return __bfloat162float(x); }

__device__ __forceinline__ void round_into(double& to, double x) { to = x; }
__device__ __forceinline__ void round_into(float& to, float x) { to = x; }
__device__ __forceinline__ void round_into(__half& to, float x) { to = __float2half_rn(x); }
__device__ __forceinline__ void round_into(__nv_bfloat16& to, float x) {
  to = __float2bfloat16_rn(x);
}

template <int kBytes>
struct WordOf;
template <>
struct WordOf<1> {
  using Type = uint8_t;
};
template <>
struct WordOf<2> {
  using Type = uint16_t;
};
template <>
struct WordOf<4> {
  using Type = uint32_t;
};
template <>
struct WordOf<8> {
  using Type = uint2;
};
template <>
struct WordOf<16> {
  using Type = uint4;
};

// N elements that move in one instruction, to and from an address aligned to their size.
template <class T, int N>
struct Pack {
  using Word = typename WordOf<sizeof(T) * N>::Type;

  static __device__ __forceinline__ Pack load(const T* from) {
    return {*reinterpret_cast<const Word*>(from)};
  }
  static __device__ __forceinline__ Pack rounded(const float (&values)[N]) {
    T elements[N];
#pragma unroll
    for (int k = 0; k < N; ++k) round_into(elements[k], values[k]);
    Pack pack;
    memcpy(&pack.word, elements, sizeof(Word));
    return pack;
  }
  __device__ __forceinline__ void store(T* to) const { *reinterpret_cast<Word*>(to) = word; }
  __device__ __forceinline__ float operator[](int k) const {
    T elements[N];
    memcpy(static_cast<void*>(elements), &word, sizeof(Word));
    return widen(elements[k]);
  }

  Word word;
};

// Elements in a 16-byte pack.
template <class T>
constexpr int kWide = 16 / sizeof(T);

// Calls body(T{}) for the type of a table.
template <class Body>
void with_table_type(FloatType type, Body body) {
  if (type == FloatType::kFloat16) return body(__half{});
  if (type == FloatType::kBFloat16) return body(__nv_bfloat16{});
  body(float{});
}

}  // namespace ulpwatch::cuda
