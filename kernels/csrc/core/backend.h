// What a device must provide. The operators in ops/ check arguments and allocate results once,
// for every device, and hand plain pointers to one of these, which lives for one call.
#pragma once

#include <atomic>
#include <vector>

#include "core/embedding.h"
#include "core/permute.h"

namespace ulpwatch {

// Memory on the backend's device that stays valid until the call ends.
class Arena {
 public:
  virtual ~Arena() = default;
  virtual void* allocate(int64_t bytes) = 0;

  template <class T>
  T* array(int64_t count) {
    return static_cast<T*>(allocate(count * static_cast<int64_t>(sizeof(T))));
  }
};

// Whether calls may return before the device has checked their arguments. It holds for the whole
// process, since autograd runs backward in a thread of its own.
inline std::atomic<bool> non_blocking{false};

// Kernels do not trust the contents of integer tensors. One that meets a bad value skips it and
// records a fault; the operator then finds the value on the host and reports it.
class Backend {
 public:
  virtual ~Backend() = default;

  // Waits for the work so far.
  virtual bool faulted() = 0;
  // The same, for a call whose results need no further check. Where it is not to wait, it says no,
  // and leaves any fault to take_put_off_fault.
  virtual bool faulted_unless_put_off() { return faulted(); }
  // Waits, and says whether a fault has been put off since it was last asked.
  virtual bool take_put_off_fault() { return false; }
  virtual void upload(void* device, const void* host, int64_t bytes) = 0;
  virtual void download(void* host, const void* device, int64_t bytes) = 0;

  // Scans [rows, count] into [rows, count + 1]. Faults if a sum does not fit an int32 output.
  virtual void cumsum(Ints in, Ints out, int64_t rows, int64_t count) = 0;

  // Writes where each segment starts, and the total. Faults on a length outside [0, limit].
  virtual void segment_offsets(const Lengths& lengths, int64_t limit, int64_t* offsets) = 0;
  // Writes the lengths and offsets of the chosen segments. Faults on a source out of range.
  virtual void permute_lengths(const Lengths& in, const int64_t* in_offsets, Ints source,
                               const Lengths& out, int64_t* out_offsets) = 0;
  virtual void gather_segments(const SegmentMap& map, const void* in, void* out,
                               int64_t element_size) = 0;
  // The transpose of gather_segments. Writes all of `in_grad`.
  virtual void scatter_segments(const SegmentMap& map, const void* out_grad, void* in_grad,
                                FloatType type) = 0;

  // These three fault on malformed offsets and on an index out of range.
  virtual void lookup(const Lookup& lookup, const void* tables, void* out) = 0;
  virtual void sample_weight_gradient(const Lookup& lookup, const void* tables, const void* grad,
                                      float* out) = 0;
  // Writes nothing if it faults.
  virtual void update_rows(const Lookup& lookup, const void* grad, const Update& update) = 0;
};

template <class T>
T* upload(Backend& backend, Arena& arena, const std::vector<T>& host) {
  T* device = arena.array<T>(host.size());
  backend.upload(device, host.data(), host.size() * sizeof(T));
  return device;
}

}  // namespace ulpwatch
