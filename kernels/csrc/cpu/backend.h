#pragma once

#include <atomic>
#include <cstring>

#include "core/backend.h"

namespace ulpwatch::cpu {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(Arena& arena) : arena_(arena) {}

  bool faulted() override { return fault_; }
  void upload(void* device, const void* host, int64_t bytes) override {
    if (bytes > 0) std::memcpy(device, host, bytes);
  }
  void download(void* host, const void* device, int64_t bytes) override {
    upload(host, device, bytes);
  }

  void cumsum(Ints, Ints, int64_t, int64_t) override;
  void segment_offsets(const Lengths&, int64_t, int64_t*) override;
  void permute_lengths(const Lengths&, const int64_t*, Ints, const Lengths&, int64_t*) override;
  void gather_segments(const SegmentMap&, const void*, void*, int64_t) override;
  void scatter_segments(const SegmentMap&, const void*, void*, FloatType) override;
  void lookup(const Lookup&, const void*, void*) override;
  void sample_weight_gradient(const Lookup&, const void*, const void*, float*) override;
  void update_rows(const Lookup&, const void*, const Update&) override;

 private:
  // Checks all bags in parallel, and calls visit(Bags) on each run of them that is sound.
  template <class Visit>
  void for_checked_bags(const Lookup& lookup, Visit visit);
  void check_bags(const Lookup& lookup);

  Arena& arena_;
  std::atomic<bool> fault_{false};
};

}  // namespace ulpwatch::cpu
