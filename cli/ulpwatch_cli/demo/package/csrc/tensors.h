// What the kernels need of torch, through its stable ABI.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>
#include <torch/headeronly/util/BFloat16.h>

#include <stdexcept>
#include <vector>

using torch::headeronly::ScalarType;
using torch::stable::contiguous;
using torch::stable::Tensor;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::runtime_error(message);
}

inline Tensor empty(const Tensor& like, const std::vector<int64_t>& shape) {
  return torch::stable::new_empty(like, shape);
}

template <class T>
const T* input(const Tensor& tensor) {
  return static_cast<const T*>(tensor.const_data_ptr());
}

template <class T>
T* output(Tensor& tensor) {
  return static_cast<T*>(tensor.mutable_data_ptr());
}

inline std::vector<int64_t> integers(const Tensor& tensor) {
  require(tensor.scalar_type() == ScalarType::Long && tensor.dim() == 1, "expected 1-D int64");
  const Tensor dense = contiguous(tensor);
  return {input<int64_t>(dense), input<int64_t>(dense) + dense.numel()};
}

// Calls body with a value of the matrix's element type.
template <class Body>
void with_type(const Tensor& matrix, Body body) {
  require(matrix.dim() == 2, "expected a matrix");
  if (matrix.scalar_type() == ScalarType::BFloat16) return body(torch::headeronly::BFloat16());
  require(matrix.scalar_type() == ScalarType::Float, "expected float32 or bfloat16");
  body(float());
}
