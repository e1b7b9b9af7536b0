// Turns the arguments of an embedding operator into a checked Lookup.
#pragma once

#include "ops/call.h"

namespace ulpwatch {

class LookupPlan {
 public:
  // Bags given by offsets. Without `batch_sizes` every feature has the same number of them.
  LookupPlan(Call& call, FloatType type, const Tensor& indices, const Tensor& offsets,
             const Sizes& rows, const Sizes& widths, const Sizes& feature_tables,
             const std::string& pooling, const std::optional<Sizes>& batch_sizes);
  // A selection of rows from each matrix.
  LookupPlan(Call& call, FloatType type, const Tensor& indices, const Sizes& counts,
             const Sizes& rows, const Sizes& columns, bool side_by_side);
  LookupPlan(const LookupPlan&) = delete;

  void set_sample_weights(const std::optional<Tensor>& weights);
  const Lookup& lookup() const { return lookup_; }

  // The steps of the operators. Each checks its tensors and reports a bad index or offset.
  Tensor forward(const char* name, const Tensor& tables);
  Tensor dense_gradient(const Tensor& grad);
  Tensor sample_weight_gradient(const Tensor& grad, const Tensor& tables);
  void update(const Tensor& grad, const Tensor& tables, const std::optional<Tensor>& momentum,
              double lr, double eps);

 private:
  void lay_out(const Sizes& rows, const Sizes& widths, const Sizes& feature_tables,
               const Sizes& batch_sizes, bool side_by_side);
  const void* read_tables(const char* name, const Tensor& tables);
  const void* read_gradient(const Tensor& grad);
  void check_tables(const char* name, const Tensor& tables) const;
  void report_fault();

  Call& call_;
  Lookup lookup_{};
  std::vector<Feature> features_;
  int64_t table_elements_ = 0;
  int64_t out_columns_ = 0;
  int64_t out_elements_ = 0;
  Sizes out_shape_;
};

}  // namespace ulpwatch
