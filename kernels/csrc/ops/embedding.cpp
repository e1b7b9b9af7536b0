// Table-batched embeddings, and batch_index_select_dim0, which is a lookup with bags of one.
#include "ops/lookup_plan.h"

namespace ulpwatch {
namespace {

using Optional = std::optional<Tensor>;

constexpr const char* kName = "TableBatchedEmbedding";

// Every embedding operator's schema ends with these.
#define UW_LAYOUT_PARAMETERS                                                                       \
  const Sizes &rows, const Sizes &widths, const Sizes &feature_tables, const std::string &pooling, \
      const std::optional<Sizes>&batch_sizes
#define UW_LAYOUT rows, widths, feature_tables, pooling, batch_sizes

Tensor forward(const Tensor& weights, const Tensor& indices, const Tensor& offsets,
               const Optional& sample_weights, UW_LAYOUT_PARAMETERS) {
  Call call(kName, "weights", weights);
  LookupPlan plan(call, call.float_type("weights", weights), indices, offsets, UW_LAYOUT);
  plan.set_sample_weights(sample_weights);
  return plan.forward("weights", weights);
}

Tensor unweighted(const Tensor& weights, const Tensor& indices, const Tensor& offsets,
                  UW_LAYOUT_PARAMETERS) {
  return forward(weights, indices, offsets, std::nullopt, UW_LAYOUT);
}

Tensor weighted(const Tensor& weights, const Tensor& indices, const Tensor& offsets,
                const Tensor& sample_weights, UW_LAYOUT_PARAMETERS) {
  return forward(weights, indices, offsets, sample_weights, UW_LAYOUT);
}

// The optimizer's arguments matter only to the backward.
Tensor fused(const Tensor& weights, const Tensor& indices, const Tensor& offsets,
             const Optional& sample_weights, const Optional&, const Tensor&, double, const Tensor&,
             const Optional&, UW_LAYOUT_PARAMETERS) {
  return forward(weights, indices, offsets, sample_weights, UW_LAYOUT);
}

Tensor dense_backward(const Tensor& grad, const Tensor& indices, const Tensor& offsets,
                      const Optional& sample_weights, UW_LAYOUT_PARAMETERS) {
  Call call(kName, "the gradient", grad);
  LookupPlan plan(call, call.float_type("the gradient", grad), indices, offsets, UW_LAYOUT);
  plan.set_sample_weights(sample_weights);
  return plan.dense_gradient(grad);
}

Tensor sample_weight_backward(const Tensor& grad, const Tensor& weights, const Tensor& indices,
                              const Tensor& offsets, UW_LAYOUT_PARAMETERS) {
  Call call(kName, "weights", weights);
  LookupPlan plan(call, call.float_type("weights", weights), indices, offsets, UW_LAYOUT);
  return plan.sample_weight_gradient(grad, weights);
}

void update(const Tensor& weights, const Optional& momentum, const Tensor& grad,
            const Tensor& indices, const Tensor& offsets, const Optional& sample_weights,
            const Tensor& lr, double eps, UW_LAYOUT_PARAMETERS) {
  Call call(kName, "weights", weights);
  LookupPlan plan(call, call.float_type("weights", weights), indices, offsets, UW_LAYOUT);
  plan.set_sample_weights(sample_weights);
  plan.update(grad, weights, momentum, read_scalar(call, "lr", lr), eps);
}

Tensor index_select(const Tensor& inputs, const Tensor& indices, const Sizes& counts,
                    const Sizes& rows, const Sizes& columns, bool side_by_side) {
  Call call("batch_index_select_dim0", "inputs", inputs);
  const FloatType type = call.float_type("inputs", inputs);
  return LookupPlan(call, type, indices, counts, rows, columns, side_by_side)
      .forward("inputs", inputs);
}

Tensor index_select_backward(const Tensor& grad, const Tensor& indices, const Sizes& counts,
                             const Sizes& rows, const Sizes& columns, bool side_by_side) {
  Call call("batch_index_select_dim0_backward", "the gradient", grad);
  const FloatType type = call.float_type("the gradient", grad);
  return LookupPlan(call, type, indices, counts, rows, columns, side_by_side).dense_gradient(grad);
}

void add_kernels(torch::stable::detail::StableLibrary& m) {
  m.impl("embedding_unweighted", TORCH_BOX(&unweighted));
  m.impl("embedding_weighted", TORCH_BOX(&weighted));
  m.impl("embedding_fused", TORCH_BOX(&fused));
  m.impl("embedding_dense_backward", TORCH_BOX(&dense_backward));
  m.impl("embedding_sample_weight_backward", TORCH_BOX(&sample_weight_backward));
  m.impl("embedding_update", TORCH_BOX(&update));
  m.impl("batch_index_select_dim0", TORCH_BOX(&index_select));
  m.impl("batch_index_select_dim0_backward", TORCH_BOX(&index_select_backward));
}

}  // namespace

UW_REGISTER(add_kernels)

}  // namespace ulpwatch
