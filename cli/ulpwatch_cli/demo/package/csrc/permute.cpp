// Reorders a matrix's blocks of columns. A block may be repeated or left out.
#include <algorithm>

#include "tensors.h"

namespace {

Tensor permute_pooled_embs(const Tensor& x, const Tensor& permute, int64_t width) {
  require(width > 0 && x.size(1) % width == 0, "the width must divide the columns");
  const std::vector<int64_t> order = integers(permute);
  const int64_t blocks = x.size(1) / width;
  for (int64_t block : order) require(0 <= block && block < blocks, "no such block");
  const Tensor dense = contiguous(x);
  Tensor out = empty(x, {x.size(0), std::ssize(order) * width});
  with_type(x, [&]<class T>(T) {
    T* to = output<T>(out);
    for (int64_t b = 0; b < x.size(0); ++b) {
      for (int64_t block : order) {
        to = std::copy_n(input<T>(dense) + (b * blocks + block) * width, width, to);
      }
    }
  });
  return out;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(demo_kernels, CPU, m) {
  m.impl("permute_pooled_embs", TORCH_BOX(&permute_pooled_embs));
}
