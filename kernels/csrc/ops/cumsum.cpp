#include "ops/call.h"

namespace ulpwatch {
namespace {

Tensor complete_cumsum(const Tensor& x) {
  Call call("complete_cumsum", "x", x);
  call.require(x.dim() == 1 || x.dim() == 2, "x must be 1-D or 2-D, not ", x.dim(), "-D");
  const Ints in = call.ints("x", x, x.dim());
  const int64_t rows = x.dim() == 2 ? x.size(0) : 1;
  const int64_t count = x.size(x.dim() - 1);
  Tensor out =
      call.empty(x.dim() == 2 ? Sizes{rows, count + 1} : Sizes{count + 1}, x.scalar_type());
  call.backend().cumsum(in, {out.mutable_data_ptr(), in.wide}, rows, count);
  call.require(in.wide || !call.backend().faulted_unless_put_off(),
               "a sum overflows int32; pass int64");
  return out;
}

void add_kernels(torch::stable::detail::StableLibrary& m) {
  m.impl("complete_cumsum", TORCH_BOX(&complete_cumsum));
}

}  // namespace

UW_REGISTER(add_kernels)

}  // namespace ulpwatch
