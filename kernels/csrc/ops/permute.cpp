// The permutes of jagged data and of column blocks. Both rearrange segments.
#include "ops/call.h"

namespace ulpwatch {
namespace {

using Permuted = std::tuple<Tensor, Tensor, Tensor>;  // Weights, values and lengths.

int64_t last_offset(Call& call, const int64_t* offsets, int64_t segments) {
  return call.to_host({const_cast<int64_t*>(offsets + segments), true}, 1)[0];
}

Lengths read_lengths(Call& call, const Tensor& lengths, int64_t rank) {
  const Ints values = call.ints("lengths", lengths, rank);
  return {values, lengths.size(0), rank == 2 ? lengths.size(1) : 1};
}

// Writes each segment's offset, and checks that the lengths describe exactly `size` values.
void find_offsets(Call& call, const Lengths& lengths, int64_t size, int64_t* offsets) {
  call.require(size >= 0, "the number of values is negative");
  call.backend().segment_offsets(lengths, size, offsets);
  if (call.backend().faulted()) {
    const Sizes host = call.to_host(lengths.values, lengths.segments * lengths.batch);
    for (size_t i = 0; i < host.size(); ++i) {
      call.require(host[i] >= 0 && host[i] <= size, "lengths holds ", host[i], " for feature ",
                   i / lengths.batch, " at position ", i % lengths.batch,
                   ", but a length must be between 0 and the number of values, ", size);
    }
    call.fail("lengths changed during the call");
  }
  const int64_t total = last_offset(call, offsets, lengths.segments);
  call.require(total == size, "lengths add up to ", total, " but there are ", size, " values");
}

void check_sources(const Call& call, const Sizes& sources, int64_t count, const char* noun) {
  for (size_t i = 0; i < sources.size(); ++i) {
    call.require(below(sources[i], count), "permute[", i, "] is ", sources[i],
                 ", out of range for ", count, " ", noun);
  }
}

struct JaggedPlan {
  SegmentMap map;
  Tensor lengths;
};

JaggedPlan plan_jagged(Call& call, const Tensor& permute, const Tensor& lengths, int64_t rank,
                       int64_t size) {
  const Ints source = call.ints("permute", permute, 1);
  const Lengths in = read_lengths(call, lengths, rank);
  const int64_t count = permute.numel();
  int64_t* in_offsets = call.array<int64_t>(in.segments + 1);
  int64_t* out_offsets = call.array<int64_t>(count + 1);
  find_offsets(call, in, size, in_offsets);

  Tensor permuted =
      call.empty(rank == 2 ? Sizes{count, in.batch} : Sizes{count}, lengths.scalar_type());
  const Lengths out{{permuted.mutable_data_ptr(), in.values.wide}, count, in.batch};
  call.backend().permute_lengths(in, in_offsets, source, out, out_offsets);
  if (call.backend().faulted()) {
    check_sources(call, call.to_host(source, count), in.segments, "features");
    call.fail("permute changed during the call");
  }
  const int64_t out_size = last_offset(call, out_offsets, count);
  return {{source, in_offsets, out_offsets, in.segments, count, size, out_size, 1}, permuted};
}

Tensor gather(Call& call, const SegmentMap& map, const Tensor& in, const Sizes& shape) {
  Tensor out = call.empty(shape, in.scalar_type());
  call.backend().gather_segments(map, in.const_data_ptr(), out.mutable_data_ptr(),
                                 in.element_size());
  return out;
}

Tensor scatter(Call& call, const SegmentMap& map, const Tensor& grad, const Sizes& shape) {
  const FloatType type = call.float_type("the gradient", grad, true);
  Tensor out = call.empty(shape, grad.scalar_type());
  call.backend().scatter_segments(map, grad.const_data_ptr(), out.mutable_data_ptr(), type);
  return out;
}

template <int kRank>
Permuted permute_sparse_data(const Tensor& permute, const Tensor& lengths, const Tensor& values,
                             const std::optional<Tensor>& weights, std::optional<int64_t> hint) {
  Call call(kRank == 2 ? "permute_2d_sparse_data" : "permute_1d_sparse_data", "values", values);
  const Tensor dense_values = call.input("values", values, 1);
  if (weights) call.require_shape("weights", *weights, {values.numel()});
  const auto [map, permuted] = plan_jagged(call, permute, lengths, kRank, values.numel());
  if (hint) {
    call.require(*hint == map.out_size, "permuted_lengths_sum is ", *hint,
                 " but the permuted lengths add up to ", map.out_size);
  }
  return {weights ? gather(call, map, call.input("weights", *weights, 1), {map.out_size})
                  : call.empty({0}, values.scalar_type()),
          gather(call, map, dense_values, {map.out_size}), permuted};
}

Tensor permute_sparse_data_backward(const Tensor& grad, const Tensor& permute,
                                    const Tensor& lengths, int64_t size) {
  Call call("permute_sparse_data_backward", "the gradient", grad);
  const SegmentMap map = plan_jagged(call, permute, lengths, lengths.dim() == 1 ? 1 : 2, size).map;
  call.require_shape("the gradient", grad, {map.out_size});
  return scatter(call, map, call.input("the gradient", grad, 1), {size});
}

Tensor key_offsets(const Tensor& lengths, int64_t size) {
  Call call("KeyedJaggedTensor", "lengths", lengths);
  const Lengths in = read_lengths(call, lengths, 2);
  Tensor out = call.empty({in.segments + 1}, ScalarType::Long);
  find_offsets(call, in, size, static_cast<int64_t*>(out.mutable_data_ptr()));
  return out;
}

SegmentMap plan_columns(Call& call, int64_t rows, const Sizes& widths, const Sizes& permute) {
  Sizes in{0}, out{0};
  for (size_t i = 0; i < widths.size(); ++i) {
    call.require(widths[i] >= 0, "widths[", i, "] is ", widths[i], ", which is negative");
    in.push_back(call.add_product(in.back(), widths[i], 1));
  }
  check_sources(call, permute, widths.size(), "blocks");
  for (int64_t block : permute) out.push_back(call.add_product(out.back(), widths[block], 1));
  Backend& backend = call.backend();
  return {{upload(backend, call, permute), true},
          upload(backend, call, in),
          upload(backend, call, out),
          static_cast<int64_t>(widths.size()),
          static_cast<int64_t>(permute.size()),
          in.back(),
          out.back(),
          rows};
}

Tensor permute_pooled_embs(const Tensor& x, const Sizes& widths, const Sizes& permute) {
  Call call("permute_pooled_embs", "x", x);
  const Tensor dense = call.input("x", x, 2);
  const SegmentMap map = plan_columns(call, x.size(0), widths, permute);
  call.require(map.in_size == x.size(1), "widths add up to ", map.in_size, " but x has ", x.size(1),
               " columns");
  return gather(call, map, dense, {map.rows, map.out_size});
}

Tensor permute_pooled_embs_backward(const Tensor& grad, const Sizes& widths, const Sizes& permute) {
  Call call("permute_pooled_embs_backward", "the gradient", grad);
  const Tensor dense = call.input("the gradient", grad, 2);
  const SegmentMap map = plan_columns(call, grad.size(0), widths, permute);
  call.require_shape("the gradient", grad, {map.rows, map.out_size});
  return scatter(call, map, dense, {map.rows, map.in_size});
}

void add_kernels(torch::stable::detail::StableLibrary& m) {
  m.impl("permute_1d_sparse_data", TORCH_BOX(&permute_sparse_data<1>));
  m.impl("permute_2d_sparse_data", TORCH_BOX(&permute_sparse_data<2>));
  m.impl("permute_sparse_data_backward", TORCH_BOX(&permute_sparse_data_backward));
  m.impl("key_offsets", TORCH_BOX(&key_offsets));
  m.impl("permute_pooled_embs", TORCH_BOX(&permute_pooled_embs));
  m.impl("permute_pooled_embs_backward", TORCH_BOX(&permute_pooled_embs_backward));
}

}  // namespace

UW_REGISTER(add_kernels)

}  // namespace ulpwatch
