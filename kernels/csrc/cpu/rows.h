// The inner loops over table rows. They are written once, in rows_impl.h, and compiled for each
// instruction set. Their arguments have already been checked.
#pragma once

#include "core/embedding.h"

namespace ulpwatch::cpu {

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

// Consecutive bags of one feature.
struct Bags {
  const Feature* feature;
  int64_t first;
  int64_t last;  // One past.
};

// One use of a row: its gradient gains scale * slice.
struct Occurrence {
  int64_t row;
  const void* slice;
  float scale;
};

constexpr int kRowsAtOnce = 4;

// Rounds a number of floats up to whole cache lines.
UW_INLINE int64_t padded(int64_t floats) { return ceil_div(floats, 16) * 16; }

// Occurrences in one table, sorted by row.
struct SortedRows {
  const Feature* feature;  // Any that uses the table.
  const Occurrence* occurrences;
  int64_t count;
  bool widened;  // The slices are float32, whatever the tables are.
  float* sums;   // Room for kRowsAtOnce rows of padded(width).
};

struct RowKernels {
  void (*pool)(const Lookup&, const Bags&, const void* tables, void* out);
  void (*copy)(const Lookup&, const Bags&, const void* tables, void* out);
  void (*dot)(const Lookup&, const Bags&, const void* tables, const void* grad, float* out);
  // Copies a feature's slices of the gradient into a dense [bags, width] of float32.
  void (*widen)(const Feature&, const void* grad, float* out);
  void (*update)(const SortedRows&, const Update&);
};

RowKernels portable_kernels(FloatType type);
RowKernels avx2_kernels(FloatType type);
RowKernels avx512_kernels(FloatType type);

// The best that this processor runs, or those that ULPWATCH_KERNELS_ISA names.
RowKernels row_kernels(FloatType type);

}  // namespace ulpwatch::cpu
