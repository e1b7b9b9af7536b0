// GCC 12 takes the deliberately undefined operands in its own intrinsics for mistakes.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include <immintrin.h>

#include "cpu/rows.h"

namespace ulpwatch::cpu {
namespace {

using Vec = __m512;
constexpr int kLanes = 16;

UW_INLINE Vec splat(float x) { return _mm512_set1_ps(x); }
UW_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
UW_INLINE float total(Vec v) { return _mm512_reduce_add_ps(v); }

UW_INLINE __mmask16 first(int n) { return static_cast<__mmask16>((1u << n) - 1); }

UW_INLINE Vec load(const float* p, int n) { return _mm512_maskz_loadu_ps(first(n), p); }
UW_INLINE Vec load(const Float16* p, int n) {
  return _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(first(n), p));
}
UW_INLINE Vec load(const BFloat16* p, int n) {
  const __m512i bits = _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(first(n), p));
  return _mm512_castsi512_ps(_mm512_slli_epi32(bits, 16));
}

UW_INLINE void store(float* p, Vec v, int n) { _mm512_mask_storeu_ps(p, first(n), v); }
UW_INLINE void store(Float16* p, Vec v, int n) {
  _mm256_mask_storeu_epi16(p, first(n), _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}
UW_INLINE void store(BFloat16* p, Vec v, int n) {
  // Round to nearest even by adding just under half a unit, plus the last kept bit.
  const __m512i bits = _mm512_castps_si512(v);
  const __m512i odd = _mm512_and_si512(_mm512_srli_epi32(bits, 16), _mm512_set1_epi32(1));
  const __m512i bias = _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff));
  const __m512i rounded = _mm512_srli_epi32(_mm512_add_epi32(bits, bias), 16);
  const __mmask16 nan = _mm512_cmp_ps_mask(v, v, _CMP_UNORD_Q);
  const __m512i result = _mm512_mask_mov_epi32(rounded, nan, _mm512_set1_epi32(0x7fc0));
  _mm256_mask_storeu_epi16(p, first(n), _mm512_cvtepi32_epi16(result));
}

}  // namespace
}  // namespace ulpwatch::cpu

#include "cpu/rows_impl.h"

ulpwatch::cpu::RowKernels ulpwatch::cpu::avx512_kernels(FloatType type) {
  return kernels_for(type);
}
