// A rearrangement of the consecutive segments of an array, with repeats and omissions.
#pragma once

#include "core/arrays.h"

namespace ulpwatch {

// Output segment i is input segment source[i]. The same map applies to each of `rows` rows.
// The arrays are in the backend's memory.
struct SegmentMap {
  Ints source;
  const int64_t* in_offsets;   // in_segments + 1 entries, ending at in_size.
  const int64_t* out_offsets;  // out_segments + 1 entries, ending at out_size.
  int64_t in_segments;
  int64_t out_segments;
  int64_t in_size;
  int64_t out_size;
  int64_t rows;
};

// The lengths of jagged data: `batch` of them for each segment.
struct Lengths {
  Ints values;
  int64_t segments;
  int64_t batch;
};

}  // namespace ulpwatch
