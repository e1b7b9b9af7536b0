#include "cpu/backend.h"
#include "cpu/parallel.h"

namespace ulpwatch::cpu {

void CpuBackend::cumsum(Ints in, Ints out, int64_t rows, int64_t count) {
  parallel_ranges(rows, kGrain / (count + 1) + 1, [=, this](int64_t first, int64_t last) {
    bool fits = true;
    for (int64_t row = first; row < last; ++row) {
      uint64_t sum = 0;  // Unsigned, so that int64 wraps as it does in torch.
      out.set(row * (count + 1), 0);
      for (int64_t i = 0; i < count; ++i) {
        sum += in[row * count + i];
        fits &= out.holds(sum);
        out.set(row * (count + 1) + i + 1, sum);
      }
    }
    if (!fits) fault_ = true;
  });
}

}  // namespace ulpwatch::cpu
