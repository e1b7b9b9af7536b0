// The body of rows_*.cpp. The including file first defines, in an unnamed namespace:
//   Vec, kLanes        a vector of floats with + * /, and its length
//   splat, fma, total  broadcast, a * b + c, and the sum of the lanes
//   load(p, n)         n <= kLanes elements as floats, the rest zero; touches no more than n
//   store(p, v, n)     the reverse, rounding to nearest
// Nothing here may use a library's inline functions: the linker could pick the copy compiled for
// this instruction set for every caller.
#pragma once

#include "cpu/rows.h"

namespace ulpwatch::cpu {
namespace {

constexpr int kTile = 8;  // Vectors held in registers while rows are summed.
constexpr int kTileWidth = kTile * kLanes;
constexpr int64_t kLine = 64;
// A hot row has thousands of terms. Adding them in groups keeps the rounding error small.
constexpr int64_t kTerms = 64;

// How many rows ahead to prefetch `bytes` of each: about 6 KB in all, which covers the latency and
// still fits L1.
UW_INLINE int64_t rows_ahead(int64_t bytes) { return lesser(32, 6144 / (bytes + 1) + 2); }

// With constant `bytes` it unrolls, and does not branch on the alignment.
UW_INLINE void prefetch(const void* start, int64_t bytes) {
  const uintptr_t first = reinterpret_cast<uintptr_t>(start);
  for (int64_t at = 0; at < bytes; at += kLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(first + at));
  }
  __builtin_prefetch(reinterpret_cast<const void*>(first + bytes - 1));
}

// Calls body(column, n) over a row, with n a constant for all but the last piece.
template <class Body>
UW_INLINE void for_vectors(int64_t width, Body body) {
  int64_t column = 0;
  for (; column + kLanes <= width; column += kLanes) body(column, kLanes);
  if (column < width) body(column, static_cast<int>(width - column));
}

template <int kCount, class Rows, class Finish>
UW_INLINE void sum_tile(const Rows& rows, int64_t begin, int64_t end, int64_t column, int64_t n,
                        Finish finish) {
  const int tail = static_cast<int>(n - (kCount - 1) * kLanes);
  Vec sum[kCount];
#pragma GCC unroll 16
  for (int k = 0; k < kCount; ++k) sum[k] = splat(0);
  for (int64_t i = begin; i < end; ++i) {
    rows.look_ahead(i, column, n);
    const auto* row = rows.row(i) + column;
    const Vec scale = splat(rows.scale(i));
#pragma GCC unroll 16
    for (int k = 0; k < kCount; ++k) {
      sum[k] = fma(load(row + k * kLanes, k + 1 < kCount ? kLanes : tail), scale, sum[k]);
    }
  }
#pragma GCC unroll 16
  for (int k = 0; k < kCount; ++k) {
    finish(column + k * kLanes, sum[k], k + 1 < kCount ? kLanes : tail);
  }
}

// Sums rows.scale(i) * rows.row(i) over [begin, end), in order, and hands each vector of the
// result to finish(column, vector, n).
template <class Rows, class Finish>
UW_INLINE void sum_rows(const Rows& rows, int64_t begin, int64_t end, int64_t width,
                        Finish finish) {
  int64_t column = 0;
  for (; column + kTileWidth <= width; column += kTileWidth) {
    sum_tile<kTile>(rows, begin, end, column, kTileWidth, finish);
  }
  if (const int64_t n = width - column) {
    switch (ceil_div(n, kLanes)) {
      case 1: sum_tile<1>(rows, begin, end, column, n, finish); break;
      case 2: sum_tile<2>(rows, begin, end, column, n, finish); break;
      case 3: sum_tile<3>(rows, begin, end, column, n, finish); break;
      case 4: sum_tile<4>(rows, begin, end, column, n, finish); break;
      case 5: sum_tile<5>(rows, begin, end, column, n, finish); break;
      case 6: sum_tile<6>(rows, begin, end, column, n, finish); break;
      case 7: sum_tile<7>(rows, begin, end, column, n, finish); break;
      default: sum_tile<8>(rows, begin, end, column, n, finish);
    }
  }
}

// The table rows that some bags' indices name.
template <class T>
struct TableRows {
  UW_INLINE TableRows(const Lookup& batch, const Bags& bags, const void* tables, bool tiled = false)
      : lookup(batch),
        table(static_cast<const T*>(tables) + bags.feature->table_start),
        width(bags.feature->width),
        ahead(rows_ahead((tiled ? lesser(width, kTileWidth) : width) * sizeof(T))),
        stop(batch.offset(bags.last)) {
    const int64_t first = batch.offset(bags.first);
    for (int64_t i = first; i < lesser(first + ahead, stop); ++i) {
      prefetch(row(i), width * sizeof(T));
    }
  }

  UW_INLINE const T* row(int64_t i) const { return table + lookup.indices[i] * width; }
  UW_INLINE float scale(int64_t i) const { return lookup.sample_weight(i); }
  UW_INLINE void look_ahead(int64_t i, int64_t column, int64_t n) const {
    if (i + ahead < stop) prefetch(row(i + ahead) + column, n * sizeof(T));
  }

  const Lookup lookup;  // A copy, which stores to the output cannot alias.
  const T* const table;
  const int64_t width, ahead, stop;
};

template <class T>
void pool(const Lookup& batch, const Bags& bags, const void* tables, void* out) {
  const TableRows<T> rows(batch, bags, tables, true);
  const Lookup& lookup = rows.lookup;
  const bool mean = lookup.pooling == Pooling::kMean;
  for (int64_t bag = bags.first; bag < bags.last; ++bag) {
    const int64_t begin = lookup.offsets[bag], end = lookup.offsets[bag + 1];
    T* to = static_cast<T*>(out) + lookup.slice(*bags.feature, bag, begin);
    prefetch(to, rows.width * sizeof(T));
    const Vec divisor = splat(lookup.divisor(end - begin));
    sum_rows(rows, begin, end, rows.width, [&](int64_t column, Vec sum, int n) {
      store(to + column, mean ? sum / divisor : sum, n);
    });
  }
}

template <class T>
void copy(const Lookup& lookup, const Bags& bags, const void* tables, void* out) {
  const TableRows<T> rows(lookup, bags, tables);
  if (rows.width == 0) return;
  for (int64_t bag = bags.first; bag < bags.last; ++bag) {
    for (int64_t i = lookup.offset(bag), end = lookup.offset(bag + 1); i < end; ++i) {
      rows.look_ahead(i, 0, rows.width);
      __builtin_memcpy(static_cast<T*>(out) + lookup.slice(*bags.feature, bag, i), rows.row(i),
                       rows.width * sizeof(T));
    }
  }
}

template <class T>
void dot(const Lookup& lookup, const Bags& bags, const void* tables, const void* grad, float* out) {
  const TableRows<T> rows(lookup, bags, tables);
  for (int64_t bag = bags.first; bag < bags.last; ++bag) {
    const int64_t begin = lookup.offsets[bag], end = lookup.offsets[bag + 1];
    const T* slice = static_cast<const T*>(grad) + lookup.slice(*bags.feature, bag, begin);
    const float divisor = lookup.divisor(end - begin);
    for (int64_t i = begin; i < end; ++i) {
      rows.look_ahead(i, 0, rows.width);
      const T* row = rows.row(i);
      Vec sum = splat(0);
      for_vectors(rows.width, [&](int64_t column, int n) {
        sum = fma(load(row + column, n), load(slice + column, n), sum);
      });
      out[i] = total(sum) / divisor;
    }
  }
}

template <class T>
void widen(const Feature& f, const void* grad, float* out) {
  const int64_t width = f.width, ahead = rows_ahead(width * sizeof(T));
  for (int64_t b = 0; b < f.bags; ++b) {
    const T* from = static_cast<const T*>(grad) + f.out_start + b * f.out_stride;
    float* to = out + b * width;
    if (b + ahead < f.bags) prefetch(from + ahead * f.out_stride, width * sizeof(T));
    for_vectors(width,
                [&](int64_t column, int n) { store(to + column, load(from + column, n), n); });
  }
}

// The slices of the gradient, of type G, that sorted occurrences name.
template <class G>
struct Slices {
  UW_INLINE const G* row(int64_t i) const { return static_cast<const G*>(occurrences[i].slice); }
  UW_INLINE float scale(int64_t i) const { return occurrences[i].scale; }
  UW_INLINE void look_ahead(int64_t i, int64_t column, int64_t n) const {
    if (i + 8 < stop) prefetch(row(i + 8) + column, n * sizeof(G));
  }

  const Occurrence* occurrences;
  int64_t stop;  // Zero where the slices are in cache already.
};

template <class G>
UW_INLINE void sum_run(const Slices<G>& slices, int64_t begin, int64_t end, int64_t width,
                       float* sum) {
  for (int64_t first = begin; first < end; first += kTerms) {
    sum_rows(slices, first, lesser(first + kTerms, end), width, [&](int64_t column, Vec g, int n) {
      store(sum + column, first == begin ? g : g + load(sum + column, n), n);
    });
  }
}

UW_INLINE float mean_square(const float* row, int64_t width) {
  Vec squares = splat(0);
  for_vectors(width, [&](int64_t column, int n) {
    const Vec g = load(row + column, n);
    squares = fma(g, g, squares);
  });
  return total(squares) / static_cast<float>(width);
}

template <class T, class G>
void update_from(const SortedRows sorted, const Update update) {
  const Occurrence* const at = sorted.occurrences;
  const int64_t count = sorted.count, width = sorted.feature->width;
  const Slices<G> slices{at, sorted.widened ? 0 : count};
  T* const table = static_cast<T*>(update.tables) + sorted.feature->table_start;
  const bool adagrad = update.rule == Update::Rule::kRowwiseAdagrad;
  float* const momentum = adagrad ? update.momentum + sorted.feature->first_row : nullptr;
  const bool dense = update.rule == Update::Rule::kStore;
  const int64_t stride = padded(width);

  const auto run_end = [&](int64_t i) {
    const int64_t row = at[i].row;
    while (++i < count && at[i].row == row) {
    }
    return i;
  };
  int64_t lead = 0;
  const auto prefetch_next_row = [&] {
    if (lead == count) return;
    prefetch(table + at[lead].row * width, width * sizeof(T));
    if (adagrad) __builtin_prefetch(momentum + at[lead].row);
    lead = run_end(lead);
  };
  for (int64_t k = rows_ahead(width * sizeof(T)); k > 0; --k) prefetch_next_row();

  // A few rows go through each stage together, so that their roots and divisions overlap.
  for (int64_t begin = 0; begin < count;) {
    int64_t rows[kRowsAtOnce];
    float rates[kRowsAtOnce];
    int taken = 0;
    for (; taken < kRowsAtOnce && begin < count; ++taken) {
      prefetch_next_row();
      const int64_t end = run_end(begin);
      sum_run(slices, begin, end, width, sorted.sums + taken * stride);
      rows[taken] = at[begin].row;
      rates[taken] = update.lr;
      begin = end;
    }
    for (int r = 0; adagrad && r < taken; ++r) {
      momentum[rows[r]] += mean_square(sorted.sums + r * stride, width);
      rates[r] /= __builtin_sqrtf(momentum[rows[r]]) + update.eps;
    }
    for (int r = 0; r < taken; ++r) {
      T* const row = table + rows[r] * width;
      const Vec step = splat(-rates[r]);
      for_vectors(width, [&](int64_t column, int n) {
        const Vec g = load(sorted.sums + r * stride + column, n);
        store(row + column, dense ? g : fma(g, step, load(row + column, n)), n);
      });
    }
  }
}

template <class T>
void update(const SortedRows& sorted, const Update& how) {
  sorted.widened ? update_from<T, float>(sorted, how) : update_from<T, T>(sorted, how);
}

template <class T>
constexpr RowKernels kKernels = {pool<T>, copy<T>, dot<T>, widen<T>, update<T>};

RowKernels kernels_for(FloatType type) {
  if (type == FloatType::kFloat16) return kKernels<Float16>;
  return type == FloatType::kBFloat16 ? kKernels<BFloat16> : kKernels<float>;
}

}  // namespace
}  // namespace ulpwatch::cpu
