// One batch of lookups into a flat buffer of tables.
#pragma once

#include "core/arrays.h"

namespace ulpwatch {

enum class Pooling {
  kSum,
  kMean,
  kNone,    // One output row per index, in the order of the indices.
  kSelect,  // No offsets: index i alone is bag i, and its row is copied.
};

// A feature's table, its bags, and their place in the output. All counts are in elements.
struct Feature {
  int64_t table;
  int64_t table_start;
  int64_t first_row;  // Counted over all tables.
  int64_t rows;
  int64_t width;
  int64_t first_bag;
  int64_t bags;
  int64_t out_start;
  int64_t out_stride;
};

struct Lookup {
  const Feature* features;  // In host memory.
  int64_t num_features;
  int64_t num_bags;
  int64_t num_indices;
  int64_t total_rows;
  Ints indices;
  Ints offsets;
  const float* sample_weights;  // Or null.
  Pooling pooling;
  FloatType type;  // Of the tables, the output and its gradient.

  UW_INLINE bool pooled() const { return pooling == Pooling::kSum || pooling == Pooling::kMean; }

  UW_INLINE int64_t offset(int64_t bag) const {
    return pooling == Pooling::kSelect ? bag : offsets[bag];
  }

  // Whether the bag lies inside the indices. If every bag does, they cover each index once.
  UW_INLINE bool well_formed(int64_t bag, int64_t begin, int64_t end) const {
    return 0 <= begin && begin <= end && end <= num_indices && (bag > 0 || begin == 0) &&
           (bag + 1 < num_bags || end == num_indices);
  }

  // Where, in the output, the index at `position` of `bag` goes.
  UW_INLINE int64_t slice(const Feature& f, int64_t bag, int64_t position) const {
    return pooling == Pooling::kNone ? position * f.width
                                     : f.out_start + (bag - f.first_bag) * f.out_stride;
  }

  UW_INLINE float sample_weight(int64_t position) const {
    return sample_weights ? sample_weights[position] : 1.0f;
  }

  // What a bag's sum is divided by.
  UW_INLINE float divisor(int64_t length) const {
    return pooling == Pooling::kMean && length > 0 ? static_cast<float>(length) : 1.0f;
  }
};

// What becomes of each touched row's summed gradient.
struct Update {
  enum class Rule { kStore, kSgd, kRowwiseAdagrad };

  Rule rule;
  void* tables;     // Under kStore, the dense gradient, already zeroed.
  float* momentum;  // One per row, under kRowwiseAdagrad.
  float lr;
  float eps;
};

}  // namespace ulpwatch
