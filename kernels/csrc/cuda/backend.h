// Needs no CUDA header, so that the host compiler can include it.
#pragma once

#include "core/backend.h"

namespace ulpwatch::cuda {

class CudaBackend : public Backend {
 public:
  CudaBackend(Arena& arena, int device, void* stream);

  bool faulted() override;
  bool faulted_unless_put_off() override;
  bool take_put_off_fault() override;
  void upload(void* device, const void* host, int64_t bytes) override;
  void download(void* host, const void* device, int64_t bytes) override;

  void cumsum(Ints, Ints, int64_t, int64_t) override;
  void segment_offsets(const Lengths&, int64_t, int64_t*) override;
  void permute_lengths(const Lengths&, const int64_t*, Ints, const Lengths&, int64_t*) override;
  void gather_segments(const SegmentMap&, const void*, void*, int64_t) override;
  void scatter_segments(const SegmentMap&, const void*, void*, FloatType) override;
  void lookup(const Lookup&, const void*, void*) override;
  void sample_weight_gradient(const Lookup&, const void*, const void*, float*) override;
  void update_rows(const Lookup&, const void*, const Update&) override;

 private:
  struct Pairs {
    uint64_t* keys;
    int64_t* values;
  };

  // Whether to use the kernels that no GPU has timed yet.
  static bool experimental();
  // A word on the device that kernels set to 1. It starts at 0.
  int* fault();
  Pairs new_pairs(int64_t count) {
    return {arena_.array<uint64_t>(count), arena_.array<int64_t>(count)};
  }
  // Stable. Every key is below `limit`.
  Pairs sorted(Pairs pairs, int64_t count, int64_t limit);

  Arena& arena_;
  void* stream_;
  bool capturing_;
  bool waits_;
  int* fault_ = nullptr;
};

}  // namespace ulpwatch::cuda
