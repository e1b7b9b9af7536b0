#include "ops/call.h"

#include <torch/csrc/stable/ops.h>

namespace ulpwatch {
namespace {

std::string device_name(const Tensor& tensor) {
  if (tensor.is_cuda()) return "cuda:" + std::to_string(tensor.get_device_index());
  return tensor.is_cpu() ? "cpu" : "another device";
}

std::string shape_name(const Sizes& shape) {
  std::string text;
  for (int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

}  // namespace

std::string dtype_name(const Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case ScalarType::Float: return "float32";
    case ScalarType::Double: return "float64";
    case ScalarType::Half: return "float16";
    case ScalarType::BFloat16: return "bfloat16";
    case ScalarType::Long: return "int64";
    case ScalarType::Int: return "int32";
    case ScalarType::Short: return "int16";
    case ScalarType::Char: return "int8";
    case ScalarType::Byte: return "uint8";
    case ScalarType::Bool: return "bool";
    default: return torch::headeronly::toString(tensor.scalar_type());
  }
}

Call::Call(const char* op, const char* anchor_name, const Tensor& anchor)
    : op_(op), anchor_name_(anchor_name), anchor_(anchor), backend_(open_backend(anchor, *this)) {}

void Call::check_placement(const char* name, const Tensor& tensor, int64_t rank) const {
  if (tensor.is_cuda() != anchor_.is_cuda() ||
      (tensor.is_cuda() && tensor.get_device_index() != anchor_.get_device_index())) {
    fail(name, " is on ", device_name(tensor), " but ", anchor_name_, " is on ",
         device_name(anchor_));
  }
  require(tensor.dim() == rank, name, " must be ", rank, "-D, not ", tensor.dim(), "-D");
}

Tensor Call::input(const char* name, const Tensor& tensor, int64_t rank) {
  check_placement(name, tensor, rank);
  return held_.emplace_back(tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor));
}

void* Call::in_place(const char* name, const Tensor& tensor, int64_t rank) {
  check_placement(name, tensor, rank);
  require(tensor.is_contiguous(), name, " is updated in place, so it must be contiguous");
  return tensor.mutable_data_ptr();
}

Ints Call::ints(const char* name, const Tensor& tensor, int64_t rank) {
  const ScalarType dtype = tensor.scalar_type();
  if (dtype != ScalarType::Int && dtype != ScalarType::Long) {
    fail(name, " must be int32 or int64, not ", dtype_name(tensor));
  }
  return {const_cast<void*>(input(name, tensor, rank).const_data_ptr()), dtype == ScalarType::Long};
}

FloatType Call::float_type(const char* name, const Tensor& tensor, bool allow_float64) const {
  const ScalarType dtype = tensor.scalar_type();
  if (dtype == ScalarType::Float) return FloatType::kFloat32;
  if (dtype == ScalarType::Half) return FloatType::kFloat16;
  if (dtype == ScalarType::BFloat16) return FloatType::kBFloat16;
  if (dtype == ScalarType::Double && allow_float64) return FloatType::kFloat64;
  fail(name, " must be ", allow_float64 ? "float64, " : "", "float32, float16 or bfloat16, not ",
       dtype_name(tensor));
}

void Call::require_shape(const char* name, const Tensor& tensor, const Sizes& shape) const {
  const auto sizes = tensor.sizes();
  const Sizes actual(sizes.begin(), sizes.end());
  if (actual != shape) {
    fail(name, " must have shape ", shape_name(shape), ", not ", shape_name(actual));
  }
}

int64_t Call::add_product(int64_t total, int64_t a, int64_t b) const {
  int64_t product;
  require(
      !__builtin_mul_overflow(a, b, &product) && !__builtin_add_overflow(total, product, &total),
      "the sizes overflow 64 bits");
  return total;
}

Tensor Call::empty(const Sizes& shape, ScalarType dtype) const {
  try {
    return torch::stable::new_empty(anchor_, shape, dtype);
  } catch (const std::runtime_error&) {
    // The stable ABI reports only that the call failed.
    fail("out of memory: cannot allocate a tensor of shape ", shape_name(shape), " on ",
         device_name(anchor_));
  }
}

Tensor Call::zeros(const Sizes& shape, ScalarType dtype) const {
  Tensor tensor = empty(shape, dtype);
  return torch::stable::zero_(tensor);
}

Tensor Call::converted(const Tensor& tensor, ScalarType dtype) {
  if (tensor.scalar_type() == dtype) return tensor;
  return held_.emplace_back(torch::stable::to(tensor, dtype));
}

void* Call::allocate(int64_t bytes) {
  return held_.emplace_back(empty({bytes}, ScalarType::Byte)).mutable_data_ptr();
}

Sizes Call::to_host(Ints array, int64_t count) {
  if (array.wide) {
    Sizes host(count);
    backend_->download(host.data(), array.data, count * sizeof(int64_t));
    return host;
  }
  std::vector<int32_t> host(count);
  backend_->download(host.data(), array.data, count * sizeof(int32_t));
  return Sizes(host.begin(), host.end());
}

double read_scalar(const Call& call, const char* name, const Tensor& tensor) {
  call.require(tensor.numel() == 1 && tensor.scalar_type() == ScalarType::Double, name,
               " must be one float64 value");
  const torch::stable::Device cpu(torch::headeronly::DeviceType::CPU);
  const Tensor host = tensor.is_cpu() ? tensor : torch::stable::to(tensor, cpu);
  return *static_cast<const double*>(host.const_data_ptr());
}

}  // namespace ulpwatch
