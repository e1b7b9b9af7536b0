// Sum-pooled embedding bags. Bag b is indices[offsets[b] : offsets[b + 1]].
#include <algorithm>

#include "tensors.h"

namespace {

struct Bags {
  Bags(const Tensor& index_tensor, const Tensor& offset_tensor, int64_t rows)
      : indices(integers(index_tensor)), offsets(integers(offset_tensor)) {
    require(!offsets.empty() && offsets.front() == 0 && offsets.back() == std::ssize(indices) &&
                std::is_sorted(offsets.begin(), offsets.end()),
            "the offsets must rise from 0 to the number of indices");
    for (int64_t index : indices) require(0 <= index && index < rows, "an index is out of range");
  }

  int64_t count() const { return std::ssize(offsets) - 1; }

  const std::vector<int64_t> indices, offsets;
};

template <class T>
__attribute__((noinline)) void pool(const T* table, int64_t width, const Bags& bags, T* out) {
  std::vector<float> sum(width);
  for (int64_t b = 0; b < bags.count(); ++b) {
    std::fill(sum.begin(), sum.end(), 0.0f);
    for (int64_t i = bags.offsets[b]; i < bags.offsets[b + 1]; ++i) {
      const T* row = table + bags.indices[i] * width;
      for (int64_t d = 0; d < width; ++d) sum[d] += row[d];
    }
    std::copy(sum.begin(), sum.end(), out + b * width);
  }
}

template <class T>
void scatter(const T* grad, int64_t rows, int64_t width, const Bags& bags, T* out) {
  std::vector<float> sums(rows * width, 0.0f);
  for (int64_t b = 0; b < bags.count(); ++b) {
    for (int64_t i = bags.offsets[b]; i < bags.offsets[b + 1]; ++i) {
      for (int64_t d = 0; d < width; ++d) sums[bags.indices[i] * width + d] += grad[b * width + d];
    }
  }
  std::copy(sums.begin(), sums.end(), out);
}

Tensor embedding_bag(const Tensor& table, const Tensor& indices, const Tensor& offsets) {
  const Bags bags(indices, offsets, table.size(0));
  Tensor out = empty(table, {bags.count(), table.size(1)});
  with_type(table, [&]<class T>(T) {
    pool(input<T>(contiguous(table)), table.size(1), bags, output<T>(out));
  });
  return out;
}

Tensor embedding_bag_backward(const Tensor& grad, const Tensor& indices, const Tensor& offsets,
                              int64_t rows) {
  const Bags bags(indices, offsets, rows);
  require(grad.size(0) == bags.count(), "the gradient needs a row for each bag");
  Tensor out = empty(grad, {rows, grad.size(1)});
  with_type(grad, [&]<class T>(T) {
    scatter(input<T>(contiguous(grad)), rows, grad.size(1), bags, output<T>(out));
  });
  return out;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(demo_kernels, CPU, m) {
  m.impl("embedding_bag", TORCH_BOX(&embedding_bag));
  m.impl("embedding_bag_backward", TORCH_BOX(&embedding_bag_backward));
}
