#include <immintrin.h>

#include "cpu/rows.h"

namespace ulpwatch::cpu {
namespace {

using Vec = __m256;
constexpr int kLanes = 8;

UW_INLINE Vec splat(float x) { return _mm256_set1_ps(x); }
UW_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
UW_INLINE float total(Vec v) {
  const __m128 half = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
  const __m128 quarter = half + _mm_movehl_ps(half, half);
  return quarter[0] + quarter[1];
}

UW_INLINE __m256i first(int n) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

// AVX2 masks nothing narrower than 32 bits, so pairs are masked and an odd element goes alone.
UW_INLINE __m128i load_halves(const uint16_t* p, int n) {
  if (n == kLanes) return _mm_loadu_si128(reinterpret_cast<const __m128i*>(p));
  const __m128i pairs =
      _mm_maskload_epi32(reinterpret_cast<const int*>(p), _mm256_castsi256_si128(first(n / 2)));
  const __m128i last =
      _mm_cmpeq_epi16(_mm_set1_epi16(n - 1), _mm_setr_epi16(0, 1, 2, 3, 4, 5, 6, 7));
  return _mm_blendv_epi8(pairs, _mm_set1_epi16(p[n - 1]), last);
}

UW_INLINE void store_halves(uint16_t* p, __m128i v, int n) {
  if (n == kLanes) return _mm_storeu_si128(reinterpret_cast<__m128i*>(p), v);
  __builtin_memcpy(p, &v, n * sizeof(uint16_t));
}

UW_INLINE Vec load(const float* p, int n) {
  return n == kLanes ? _mm256_loadu_ps(p) : _mm256_maskload_ps(p, first(n));
}
UW_INLINE Vec load(const Float16* p, int n) { return _mm256_cvtph_ps(load_halves(&p->bits, n)); }
UW_INLINE Vec load(const BFloat16* p, int n) {
  const __m256i bits = _mm256_cvtepu16_epi32(load_halves(&p->bits, n));
  return _mm256_castsi256_ps(_mm256_slli_epi32(bits, 16));
}

UW_INLINE void store(float* p, Vec v, int n) {
  n == kLanes ? _mm256_storeu_ps(p, v) : _mm256_maskstore_ps(p, first(n), v);
}
UW_INLINE void store(Float16* p, Vec v, int n) {
  store_halves(&p->bits, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT), n);
}
UW_INLINE void store(BFloat16* p, Vec v, int n) {
  // Round to nearest even by adding just under half a unit, plus the last kept bit.
  const __m256i bits = _mm256_castps_si256(v);
  const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
  const __m256i bias = _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff));
  const __m256i rounded = _mm256_srli_epi32(_mm256_add_epi32(bits, bias), 16);
  const __m256i nan = _mm256_castps_si256(_mm256_cmp_ps(v, v, _CMP_UNORD_Q));
  const __m256i result = _mm256_blendv_epi8(rounded, _mm256_set1_epi32(0x7fc0), nan);
  const __m128i high = _mm256_extracti128_si256(result, 1);
  store_halves(&p->bits, _mm_packus_epi32(_mm256_castsi256_si128(result), high), n);
}

}  // namespace
}  // namespace ulpwatch::cpu

#include "cpu/rows_impl.h"

ulpwatch::cpu::RowKernels ulpwatch::cpu::avx2_kernels(FloatType type) { return kernels_for(type); }
