// The compiler's generic vectors, which become NEON on Arm and SSE2 on x86-64.
#include <torch/headeronly/util/Half.h>

#include "cpu/rows.h"

namespace ulpwatch::cpu {
namespace {

using Vec = float __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));
using Halves = uint16_t __attribute__((vector_size(8)));
constexpr int kLanes = 4;

UW_INLINE Vec splat(float x) { return Vec{x, x, x, x}; }
UW_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
UW_INLINE float total(Vec v) { return (v[0] + v[2]) + (v[1] + v[3]); }

template <class V, class T>
UW_INLINE V read(const T* p, int n) {
  if (n < kLanes) return V{p[0], n > 1 ? p[1] : T{}, n > 2 ? p[2] : T{}, T{}};
  V v;
  __builtin_memcpy(&v, p, sizeof v);
  return v;
}

template <class V, class T>
UW_INLINE void write(T* p, V v, int n) {
  if (n == kLanes) {
    __builtin_memcpy(p, &v, sizeof v);
    return;
  }
  p[0] = v[0];
  if (n > 1) p[1] = v[1];
  if (n > 2) p[2] = v[2];
}

#ifdef __aarch64__
using Native = __fp16 __attribute__((vector_size(8)));
UW_INLINE Vec from_float16(Halves h) { return __builtin_convertvector((Native)h, Vec); }
UW_INLINE Halves to_float16(Vec v) { return (Halves) __builtin_convertvector(v, Native); }
#else
using torch::headeronly::Half;

__attribute__((noinline)) Vec from_float16(Halves h) {
  Vec v{};
  for (int k = 0; k < kLanes; ++k) v[k] = Half(h[k], Half::from_bits());
  return v;
}

__attribute__((noinline)) Halves to_float16(Vec v) {
  return Halves{Half(v[0]).x, Half(v[1]).x, Half(v[2]).x, Half(v[3]).x};
}
#endif

UW_INLINE Vec load(const float* p, int n) { return read<Vec>(p, n); }
UW_INLINE Vec load(const Float16* p, int n) { return from_float16(read<Halves>(&p->bits, n)); }
UW_INLINE Vec load(const BFloat16* p, int n) {
  return (Vec)(__builtin_convertvector(read<Halves>(&p->bits, n), Words) << 16);
}

UW_INLINE void store(float* p, Vec v, int n) { write(p, v, n); }
UW_INLINE void store(Float16* p, Vec v, int n) { write(&p->bits, to_float16(v), n); }
UW_INLINE void store(BFloat16* p, Vec v, int n) {
  // Round to nearest even by adding just under half a unit, plus the last kept bit.
  const Words bits = (Words)v, nan = (Words)(v != v);
  const Words rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  write(&p->bits, __builtin_convertvector((rounded & ~nan) | (nan & 0x7fc0), Halves), n);
}

}  // namespace
}  // namespace ulpwatch::cpu

#include "cpu/rows_impl.h"

ulpwatch::cpu::RowKernels ulpwatch::cpu::portable_kernels(FloatType type) {
  return kernels_for(type);
}
