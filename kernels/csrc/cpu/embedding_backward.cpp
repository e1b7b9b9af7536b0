// The pass that goes row by row. Each task owns some rows of one table: it lists their
// occurrences, sorts them by row, and updates each row once. A row's terms are summed in the order
// of the indices, so the result does not depend on the number of threads.
#include <algorithm>

#include "cpu/backend.h"
#include "cpu/parallel.h"
#include "cpu/rows.h"

namespace ulpwatch::cpu {
namespace {

constexpr int kMaxDigitBits = 11;

// The rows of one table for which shard_of(row) is `shard`.
struct Task {
  const Feature* const* features;  // Those that use the table.
  const Feature* const* features_end;
  int64_t shard;
  int64_t shards;  // A power of two.
  int64_t count;   // Of occurrences.
  // Floats in a dense copy of the table's slices of the gradient, or zero for no copy. The slices
  // lie a whole output row apart, so they fall into few cache sets and evict one another.
  int64_t widened;

  // Blocks of rows, so that threads do not share cache lines of the momentum.
  bool owns(int64_t row) const { return ((row >> 4) & (shards - 1)) == shard; }
};

int64_t count_indices(const Lookup& lookup, const Feature& f) {
  return lookup.offset(f.first_bag + f.bags) - lookup.offset(f.first_bag);
}

int64_t count_owned(const Lookup& lookup, const Task& task) {
  int64_t count = 0;
  for (auto f = task.features; f != task.features_end; ++f) {
    const int64_t begin = lookup.offset((*f)->first_bag), end = begin + count_indices(lookup, **f);
    for (int64_t i = begin; i < end; ++i) count += task.owns(lookup.indices[i]);
  }
  return count;
}

// One task per table, or several where a table is more than one worker's share.
std::vector<Task> plan_tasks(const Lookup& lookup, const std::vector<const Feature*>& by_table,
                             int64_t workers) {
  std::vector<Task> tasks;
  const Feature* const* const end = by_table.data() + by_table.size();
  for (const Feature* const* first = by_table.data(); first != end;) {
    const Feature* const* last = first;
    int64_t count = 0, bags = 0;
    for (; last != end && (*last)->table == (*first)->table; ++last) {
      count += count_indices(lookup, **last);
      bags += (*last)->bags;
    }
    int64_t shards = 1;
    while (shards < workers && count * workers > lookup.num_indices * shards) shards *= 2;
    const bool reused = lookup.pooled() && count >= 2 * bags * shards;
    for (int64_t shard = 0; shard < shards && count > 0 && (*first)->width > 0; ++shard) {
      tasks.push_back({first, last, shard, shards, count, reused ? bags * (*first)->width : 0});
    }
    first = last;
  }
  if (std::any_of(tasks.begin(), tasks.end(), [](const Task& t) { return t.shards > 1; })) {
    parallel_tasks(tasks.size(), workers, [&](int64_t i, int64_t) {
      if (tasks[i].shards > 1) tasks[i].count = count_owned(lookup, tasks[i]);
    });
  }
  return tasks;
}

// `out` has room for one more than the task's count, so that the filter needs no branch.
void list_occurrences(const Lookup lookup, const Task task, const RowKernels& kernels,
                      const void* grad, float* widened, Occurrence* out) {
  const int64_t element_size = size_of(lookup.type);
  for (auto next = task.features; next != task.features_end; ++next) {
    const Feature f = **next;
    if (task.widened) kernels.widen(f, grad, widened);
    for (int64_t bag = f.first_bag; bag < f.first_bag + f.bags; ++bag) {
      const int64_t begin = lookup.offset(bag), end = lookup.offset(bag + 1);
      const float share = 1.0f / lookup.divisor(end - begin);
      for (int64_t i = begin; i < end; ++i) {
        const void* slice = static_cast<const char*>(grad) + lookup.slice(f, bag, i) * element_size;
        const int64_t row = lookup.indices[i];
        *out = {row, task.widened ? widened : slice, lookup.sample_weight(i) * share};
        out += task.owns(row);
      }
      if (task.widened) widened += f.width;
    }
  }
}

// A stable radix sort, least significant digit first. Returns whichever buffer holds the result.
const Occurrence* sort_by_row(Occurrence* from, Occurrence* to, int64_t count, int64_t rows) {
  const int bits = bits_for(rows);
  const int passes = ceil_div(bits, std::clamp(bits_for(count), 4, kMaxDigitBits));
  const int digit_bits = ceil_div(bits, passes);
  const int64_t mask = (int64_t{1} << digit_bits) - 1;
  int64_t starts[1 << kMaxDigitBits];
  for (int shift = 0; shift < bits; shift += digit_bits) {
    std::fill_n(starts, mask + 1, 0);
    for (int64_t i = 0; i < count; ++i) ++starts[(from[i].row >> shift) & mask];
    for (int64_t digit = 0, total = 0; digit <= mask; ++digit) {
      total += starts[digit];
      starts[digit] = total - starts[digit];
    }
    for (int64_t i = 0; i < count; ++i) to[starts[(from[i].row >> shift) & mask]++] = from[i];
    std::swap(from, to);
  }
  return from;
}

}  // namespace

void CpuBackend::update_rows(const Lookup& lookup, const void* grad, const Update& update) {
  const RowKernels kernels = row_kernels(lookup.type);
  check_bags(lookup);
  if (fault_ || lookup.num_indices == 0) return;

  std::vector<const Feature*> by_table;
  int64_t widest = 0;
  for (int64_t t = 0; t < lookup.num_features; ++t) {
    by_table.push_back(lookup.features + t);
    widest = std::max(widest, lookup.features[t].width);
  }
  std::stable_sort(by_table.begin(), by_table.end(),
                   [](const Feature* a, const Feature* b) { return a->table < b->table; });
  const int64_t threads = workers_for(lookup.num_indices * lesser(widest, kGrain));
  const std::vector<Task> tasks = plan_tasks(lookup, by_table, threads);
  const int64_t workers = lesser(threads, tasks.size());

  // Everything is allocated before the first row changes, so a failure leaves the tables whole.
  int64_t longest = 0, widened = 0;
  for (const Task& task : tasks) {
    longest = std::max(longest, task.count + 1);
    widened = std::max(widened, task.widened);
  }
  const int64_t sum_floats = kRowsAtOnce * padded(widest);
  const int64_t floats = sum_floats + padded(widened);
  Occurrence* const lists = arena_.array<Occurrence>(workers * 2 * longest);
  float* const buffers = arena_.array<float>(workers * floats);

  parallel_tasks(tasks.size(), workers, [&](int64_t i, int64_t worker) {
    const Task& task = tasks[i];
    const Feature* feature = *task.features;
    Occurrence* list = lists + worker * 2 * longest;
    float* sum = buffers + worker * floats;
    list_occurrences(lookup, task, kernels, grad, sum + sum_floats, list);
    const Occurrence* sorted = sort_by_row(list, list + longest, task.count, feature->rows);
    kernels.update({feature, sorted, task.count, task.widened > 0, sum}, update);
  });
}

}  // namespace ulpwatch::cpu
