#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <algorithm>

#include "cpu/backend.h"
#include "cpu/parallel.h"

namespace ulpwatch::cpu {
namespace {

// Splits [rows, size] evenly between threads, however uneven the segments are, and calls
// visit(row, segment, skip, count) for `count` elements that lie `skip` into a segment.
template <class Visit>
void for_pieces(const int64_t* offsets, int64_t segments, int64_t rows, Visit visit) {
  const int64_t size = offsets[segments];
  parallel_ranges(rows * size, kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin / size; row * size < end; ++row) {
      int64_t at = std::max<int64_t>(begin - row * size, 0);
      const int64_t stop = lesser(end - row * size, size);
      for (int64_t s = owner_of(at, segments, [&](int64_t i) { return offsets[i]; }); at < stop;
           ++s) {
        const int64_t count = lesser(offsets[s + 1], stop) - at;
        if (count > 0) visit(row, s, at - offsets[s], count);
        at += count;
      }
    }
  });
}

template <class T, class Sum>
void scatter(const SegmentMap& map, const T* out_grad, T* in_grad, Arena& arena) {
  // For each input segment, a list of its copies in output order.
  int64_t* first = arena.array<int64_t>(map.in_segments);
  int64_t* next = arena.array<int64_t>(map.out_segments);
  std::fill_n(first, map.in_segments, -1);
  for (int64_t i = map.out_segments - 1; i >= 0; --i) {
    next[i] = first[map.source[i]];
    first[map.source[i]] = i;
  }

  constexpr int64_t kTile = 256;
  for_pieces(map.in_offsets, map.in_segments, map.rows,
             [&](int64_t row, int64_t s, int64_t skip, int64_t count) {
               T* to = in_grad + row * map.in_size + map.in_offsets[s] + skip;
               const auto copy = [&](int64_t i) {
                 return out_grad + row * map.out_size + map.out_offsets[i] + skip;
               };
               if (first[s] >= 0 && next[first[s]] < 0) {
                 std::copy_n(copy(first[s]), count, to);
                 return;
               }
               for (int64_t done = 0; done < count; done += kTile) {
                 const int64_t n = lesser(kTile, count - done);
                 Sum sum[kTile];
                 std::fill_n(sum, n, Sum{0});
                 for (int64_t i = first[s]; i >= 0; i = next[i]) {
                   const T* from = copy(i) + done;
                   for (int64_t k = 0; k < n; ++k) sum[k] += static_cast<Sum>(from[k]);
                 }
                 for (int64_t k = 0; k < n; ++k) to[done + k] = static_cast<T>(sum[k]);
               }
             });
}

}  // namespace

void CpuBackend::segment_offsets(const Lengths& lengths, int64_t limit, int64_t* offsets) {
  const Lengths in = lengths;
  uint64_t total = 0;
  bool sound = true;
  offsets[0] = 0;
  for (int64_t s = 0; s < in.segments; ++s) {
    for (int64_t i = s * in.batch; i < (s + 1) * in.batch; ++i) {
      sound &= in.values[i] >= 0 && in.values[i] <= limit;
      total += in.values[i];
    }
    offsets[s + 1] = total;
  }
  if (!sound) fault_ = true;
}

void CpuBackend::permute_lengths(const Lengths& in, const int64_t* in_offsets, Ints source,
                                 const Lengths& out, int64_t* out_offsets) {
  out_offsets[0] = 0;
  for (int64_t i = 0; i < out.segments; ++i) {
    const int64_t s = source[i];
    if (!below(s, in.segments)) {
      fault_ = true;
      return;
    }
    out_offsets[i + 1] = out_offsets[i] + in_offsets[s + 1] - in_offsets[s];
    for (int64_t b = 0; b < in.batch; ++b) {
      out.values.set(i * in.batch + b, in.values[s * in.batch + b]);
    }
  }
}

void CpuBackend::gather_segments(const SegmentMap& map, const void* in, void* out,
                                 int64_t element_size) {
  for_pieces(map.out_offsets, map.out_segments, map.rows,
             [&](int64_t row, int64_t s, int64_t skip, int64_t count) {
               const int64_t from = row * map.in_size + map.in_offsets[map.source[s]] + skip;
               const int64_t to = row * map.out_size + map.out_offsets[s] + skip;
               std::memcpy(static_cast<char*>(out) + to * element_size,
                           static_cast<const char*>(in) + from * element_size,
                           count * element_size);
             });
}

void CpuBackend::scatter_segments(const SegmentMap& map, const void* out_grad, void* in_grad,
                                  FloatType type) {
  const auto run = [&](auto element, auto sum) {
    using T = decltype(element);
    scatter<T, decltype(sum)>(map, static_cast<const T*>(out_grad), static_cast<T*>(in_grad),
                              arena_);
  };
  switch (type) {
    case FloatType::kFloat32: return run(float{}, float{});
    case FloatType::kFloat16: return run(torch::headeronly::Half{}, float{});
    case FloatType::kBFloat16: return run(torch::headeronly::BFloat16{}, float{});
    case FloatType::kFloat64: return run(double{}, double{});
  }
}

}  // namespace ulpwatch::cpu
