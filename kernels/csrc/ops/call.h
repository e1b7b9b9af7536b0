// One call of an operator: its device, its scratch memory, and the checks on its arguments.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <memory>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "core/backend.h"

namespace ulpwatch {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Sizes = std::vector<int64_t>;

// The backend for the tensor's device.
std::unique_ptr<Backend> open_backend(const Tensor& tensor, Arena& arena);

class Call final : public Arena {
 public:
  // The first argument, `anchor`, decides the device.
  Call(const char* op, const char* anchor_name, const Tensor& anchor);

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    std::ostringstream message;
    ((message << op_ << ": ") << ... << parts);
    throw std::runtime_error(message.str());
  }

  template <class... Parts>
  void require(bool condition, const Parts&... parts) const {
    if (!condition) fail(parts...);
  }

  // Checks an argument's device and rank. The result is contiguous and lives as long as the call.
  Tensor input(const char* name, const Tensor& tensor, int64_t rank);
  // The same for a tensor that is changed in place, and so cannot be copied.
  void* in_place(const char* name, const Tensor& tensor, int64_t rank);
  Ints ints(const char* name, const Tensor& tensor, int64_t rank);
  FloatType float_type(const char* name, const Tensor& tensor, bool allow_float64 = false) const;
  void require_shape(const char* name, const Tensor& tensor, const Sizes& shape) const;
  // total + a * b, for sizes that a caller supplied.
  int64_t add_product(int64_t total, int64_t a, int64_t b) const;

  Tensor empty(const Sizes& shape, ScalarType dtype) const;
  Tensor zeros(const Sizes& shape, ScalarType dtype) const;
  Tensor converted(const Tensor& tensor, ScalarType dtype);
  void* allocate(int64_t bytes) override;

  Backend& backend() { return *backend_; }
  Sizes to_host(Ints array, int64_t count);

 private:
  void check_placement(const char* name, const Tensor& tensor, int64_t rank) const;

  const char* op_;
  const char* anchor_name_;
  Tensor anchor_;
  std::vector<Tensor> held_;
  std::unique_ptr<Backend> backend_;
};

std::string dtype_name(const Tensor& tensor);

// The value of a one-element float64 tensor on any device.
double read_scalar(const Call& call, const char* name, const Tensor& tensor);

}  // namespace ulpwatch

// Registers the same kernels for both devices. A build without CUDA says so in open_backend.
#define UW_REGISTER(function)                                          \
  STABLE_TORCH_LIBRARY_IMPL(ulpwatch_kernels, CPU, m) { function(m); } \
  STABLE_TORCH_LIBRARY_IMPL(ulpwatch_kernels, CUDA, m) { function(m); }
