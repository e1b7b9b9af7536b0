// Lengths to offsets.
#include <numeric>

#include "tensors.h"

namespace {

Tensor complete_cumsum(const Tensor& x) {
  const std::vector<int64_t> lengths = integers(x);
  Tensor out = empty(x, {std::ssize(lengths) + 1});
  int64_t* sums = output<int64_t>(out);
  sums[0] = 0;
  for (size_t i = 0; i < lengths.size(); ++i) sums[i + 1] = sums[i] + lengths[i];
  return out;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(demo_kernels, CPU, m) {
  m.impl("complete_cumsum", TORCH_BOX(&complete_cumsum));
}
