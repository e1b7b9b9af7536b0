// Switches the waiting for the device off and on, and collects the faults that were put off.
#include "ops/call.h"

namespace ulpwatch {
namespace {

bool set_non_blocking(bool value) { return non_blocking.exchange(value); }

bool take_fault(const Tensor& anchor) {
  Call call("raise_if_faulted", "the device", anchor);
  return call.backend().take_put_off_fault();
}

void add_kernels(torch::stable::detail::StableLibrary& m) {
  m.impl("take_fault", TORCH_BOX(&take_fault));
}

}  // namespace

UW_REGISTER(add_kernels)

STABLE_TORCH_LIBRARY_IMPL(ulpwatch_kernels, CompositeExplicitAutograd, m) {
  m.impl("set_non_blocking", TORCH_BOX(&set_non_blocking));
}

}  // namespace ulpwatch
