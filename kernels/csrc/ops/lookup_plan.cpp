#include "ops/lookup_plan.h"

#include <numeric>

namespace ulpwatch {
namespace {

Pooling parse_pooling(const Call& call, const std::string& name) {
  if (name == "sum") return Pooling::kSum;
  if (name == "mean") return Pooling::kMean;
  call.require(name == "none", "pooling must be 'sum', 'mean' or 'none', not '", name, "'");
  return Pooling::kNone;
}

}  // namespace

LookupPlan::LookupPlan(Call& call, FloatType type, const Tensor& indices, const Tensor& offsets,
                       const Sizes& rows, const Sizes& widths, const Sizes& feature_tables,
                       const std::string& pooling, const std::optional<Sizes>& batch_sizes)
    : call_(call) {
  lookup_.type = type;
  lookup_.pooling = parse_pooling(call, pooling);
  lookup_.indices = call.ints("indices", indices, 1);
  lookup_.offsets = call.ints("offsets", offsets, 1);
  lookup_.num_indices = indices.numel();

  const int64_t count = feature_tables.size(), bags = offsets.numel() - 1;
  call.require(count > 0, "there must be at least one feature");
  if (batch_sizes) {
    call.require(batch_sizes->size() == feature_tables.size(), "batch_sizes has ",
                 batch_sizes->size(), " entries for ", count, " features");
  } else {
    call.require(bags >= 0 && bags % count == 0, "offsets has ", bags + 1, " entries, but ", count,
                 " features need ", count, " * batch + 1");
  }
  lay_out(rows, widths, feature_tables, batch_sizes.value_or(Sizes(count, bags / count)),
          !batch_sizes);
  call.require(lookup_.num_bags == bags, "offsets has ", bags + 1,
               " entries, but batch_sizes need ", lookup_.num_bags, " + 1");
  if (bags == 0) {  // No kernel will look at the one offset.
    const int64_t only = call.to_host(lookup_.offsets, 1)[0];
    call.require(only == 0 && lookup_.num_indices == 0, "an empty batch needs offsets of [0] and ",
                 "no indices, not [", only, "] and ", lookup_.num_indices);
  }

  if (lookup_.pooled()) {
    out_shape_ = batch_sizes ? Sizes{out_elements_} : Sizes{bags / count, out_columns_};
    return;
  }
  for (const Feature& f : features_) {
    call.require(f.width == features_[0].width, "pooling 'none' needs equal widths, not ",
                 features_[0].width, " and ", f.width);
  }
  out_shape_ = {lookup_.num_indices, features_[0].width};
}

LookupPlan::LookupPlan(Call& call, FloatType type, const Tensor& indices, const Sizes& counts,
                       const Sizes& rows, const Sizes& columns, bool side_by_side)
    : call_(call) {
  lookup_.type = type;
  lookup_.pooling = Pooling::kSelect;
  lookup_.indices = call.ints("indices", indices, 1);
  lookup_.num_indices = indices.numel();
  call.require(counts.size() == rows.size() && rows.size() == columns.size(),
               "num_indices, rows and columns must be equally long, not ", counts.size(), ", ",
               rows.size(), " and ", columns.size());
  for (int64_t count : counts) {
    call.require(!side_by_side || count == counts[0], "side_by_side needs equal num_indices, not ",
                 counts[0], " and ", count);
  }
  Sizes matrices(counts.size());
  std::iota(matrices.begin(), matrices.end(), 0);
  lay_out(rows, columns, matrices, counts, side_by_side);
  call.require(lookup_.num_bags == lookup_.num_indices, "num_indices add up to ", lookup_.num_bags,
               " but there are ", lookup_.num_indices, " indices");
  out_shape_ = {out_elements_};
}

void LookupPlan::lay_out(const Sizes& rows, const Sizes& widths, const Sizes& feature_tables,
                         const Sizes& batch_sizes, bool side_by_side) {
  const bool select = lookup_.pooling == Pooling::kSelect;
  call_.require(rows.size() == widths.size(), "rows and widths must be equally long");
  Sizes starts, first_rows;
  for (size_t t = 0; t < rows.size(); ++t) {
    call_.require(rows[t] >= 0 && widths[t] >= 0, select ? "matrix " : "table ", t,
                  " has the negative shape [", rows[t], ", ", widths[t], "]");
    starts.push_back(table_elements_);
    first_rows.push_back(lookup_.total_rows);
    table_elements_ = call_.add_product(table_elements_, rows[t], widths[t]);
    lookup_.total_rows = call_.add_product(lookup_.total_rows, rows[t], 1);
  }
  for (size_t i = 0; i < feature_tables.size(); ++i) {
    const int64_t t = feature_tables[i], bags = batch_sizes[i];
    call_.require(below(t, rows.size()), "feature ", i, " uses table ", t, ", but there are ",
                  rows.size(), " tables");
    call_.require(bags >= 0, select ? "num_indices[" : "batch_sizes[", i, "] is ", bags,
                  ", which is negative");
    features_.push_back({t, starts[t], first_rows[t], rows[t], widths[t], lookup_.num_bags, bags,
                         side_by_side ? out_columns_ : out_elements_, widths[t]});
    lookup_.num_bags = call_.add_product(lookup_.num_bags, bags, 1);
    out_columns_ = call_.add_product(out_columns_, widths[t], 1);
    out_elements_ = call_.add_product(out_elements_, bags, widths[t]);
  }
  if (side_by_side) {
    for (Feature& f : features_) f.out_stride = out_columns_;
  }
  lookup_.features = features_.data();
  lookup_.num_features = features_.size();
}

void LookupPlan::set_sample_weights(const std::optional<Tensor>& weights) {
  if (!weights) return;
  const char* name = "per_sample_weights";
  call_.require(lookup_.pooled(), name, " needs pooling 'sum' or 'mean'");
  call_.float_type(name, *weights);
  call_.require_shape(name, *weights, {lookup_.num_indices});
  const Tensor wide = call_.converted(call_.input(name, *weights, 1), ScalarType::Float);
  lookup_.sample_weights = static_cast<const float*>(wide.const_data_ptr());
}

void LookupPlan::check_tables(const char* name, const Tensor& tables) const {
  call_.require(tables.numel() == table_elements_, name, " has ", tables.numel(),
                " elements but the given shapes need ", table_elements_);
}

const void* LookupPlan::read_tables(const char* name, const Tensor& tables) {
  const Tensor dense = call_.input(name, tables, 1);
  check_tables(name, dense);
  return dense.const_data_ptr();
}

const void* LookupPlan::read_gradient(const Tensor& grad) {
  const char* name = "the gradient";
  call_.require(call_.float_type(name, grad) == lookup_.type, name,
                " must have the dtype of the tables");
  call_.require_shape(name, grad, out_shape_);
  return call_.input(name, grad, out_shape_.size()).const_data_ptr();
}

Tensor LookupPlan::forward(const char* name, const Tensor& tables) {
  const void* data = read_tables(name, tables);
  Tensor out = call_.empty(out_shape_, tables.scalar_type());
  call_.backend().lookup(lookup_, data, out.mutable_data_ptr());
  report_fault();
  return out;
}

Tensor LookupPlan::dense_gradient(const Tensor& grad) {
  const void* data = read_gradient(grad);
  Tensor out = call_.zeros({table_elements_}, grad.scalar_type());
  call_.backend().update_rows(lookup_, data,
                              {Update::Rule::kStore, out.mutable_data_ptr(), nullptr, 0, 0});
  report_fault();
  return out;
}

Tensor LookupPlan::sample_weight_gradient(const Tensor& grad, const Tensor& tables) {
  call_.require(lookup_.pooled(), "per_sample_weights needs pooling 'sum' or 'mean'");
  Tensor out = call_.empty({lookup_.num_indices}, ScalarType::Float);
  call_.backend().sample_weight_gradient(lookup_, read_tables("weights", tables),
                                         read_gradient(grad),
                                         static_cast<float*>(out.mutable_data_ptr()));
  report_fault();
  return out;
}

void LookupPlan::update(const Tensor& grad, const Tensor& tables,
                        const std::optional<Tensor>& momentum, double lr, double eps) {
  Update update{Update::Rule::kSgd, call_.in_place("weights", tables, 1), nullptr,
                static_cast<float>(lr), static_cast<float>(eps)};
  check_tables("weights", tables);
  if (momentum) {
    call_.require(momentum->scalar_type() == ScalarType::Float, "momentum must be float32, not ",
                  dtype_name(*momentum));
    call_.require_shape("momentum", *momentum, {lookup_.total_rows});
    update.rule = Update::Rule::kRowwiseAdagrad;
    update.momentum = static_cast<float*>(call_.in_place("momentum", *momentum, 1));
  }
  call_.backend().update_rows(lookup_, read_gradient(grad), update);
  report_fault();
}

void LookupPlan::report_fault() {
  if (!call_.backend().faulted_unless_put_off()) return;
  const bool select = lookup_.pooling == Pooling::kSelect;
  const int64_t total = lookup_.num_indices;
  Sizes indices = call_.to_host(lookup_.indices, total);
  Sizes offsets = select ? Sizes{} : call_.to_host(lookup_.offsets, lookup_.num_bags + 1);
  Lookup host = lookup_;
  host.offsets = {offsets.data(), true};

  // Offsets first: bad ones assign good indices to the wrong table.
  for (size_t t = 0; t < features_.size(); ++t) {
    for (int64_t b = 0; b < features_[t].bags; ++b) {
      const int64_t bag = features_[t].first_bag + b;
      const int64_t begin = host.offset(bag), end = host.offset(bag + 1);
      call_.require(host.well_formed(bag, begin, end), "malformed offsets for feature ", t,
                    ", bag ", b, ": offsets[", bag, "] is ", begin, " and offsets[", bag + 1,
                    "] is ", end, ", but offsets must start at 0, never decrease, and end at ",
                    total, ", the number of indices");
    }
  }
  for (size_t t = 0; t < features_.size(); ++t) {
    const Feature& f = features_[t];
    for (int64_t i = host.offset(f.first_bag); i < host.offset(f.first_bag + f.bags); ++i) {
      if (below(indices[i], f.rows)) continue;
      call_.fail("index ", indices[i], " at position ", i, " is out of range for ",
                 select ? "" : "feature " + std::to_string(t) + ", which uses ",
                 select ? "matrix " : "table ", f.table, " of ", f.rows, " rows");
    }
  }
  call_.fail("indices or offsets changed during the call");
}

}  // namespace ulpwatch
