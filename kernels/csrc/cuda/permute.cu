// Threads own elements and search for their segment, so uneven segments do not unbalance them.
#include "cuda/backend.h"
#include "cuda/elements.cuh"

namespace ulpwatch::cuda {
namespace {

constexpr int kPerThread = 8;
constexpr int64_t kTile = kThreads * kPerThread;

// The sum of one segment's lengths in [begin, end), which every lane of the group gets.
__device__ __forceinline__ int64_t sum_batch(const Lengths& lengths, int64_t segment, int64_t begin,
                                             int64_t end, const Group& group, int64_t limit,
                                             int* fault) {
  int64_t size = 0;
  for (int64_t b = begin + group.lane; b < end; b += group.size) {
    const int64_t length = lengths.values[segment * lengths.batch + b];
    if (length >= 0 && length <= limit) {
      size += length;
    } else {
      *fault = 1;
    }
  }
  return group.sum(size);
}

// A group of lanes adds up each segment's lengths.
__global__ void __launch_bounds__(kThreads)
    sum_lengths(Lengths lengths, int lanes, int64_t limit, int64_t* sizes, int* fault) {
  const Group group(lanes);
  const int64_t segment = thread_in_grid() / lanes;
  if (segment >= lengths.segments) return;
  const int64_t size = sum_batch(lengths, segment, 0, lengths.batch, group, limit, fault);
  if (group.lane == 0) sizes[segment] = size;
}

// For a long batch: a warp adds up each piece of a segment. Sums of integers have no order.
constexpr int64_t kPiece = kWarp * kPerThread;

__global__ void __launch_bounds__(kThreads)
    sum_lengths_in_pieces(Lengths lengths, int64_t pieces, int64_t limit, int64_t* sizes,
                          int* fault) {
  const Group warp(kWarp);
  const int64_t segment = warp_in_grid() / pieces, first = warp_in_grid() % pieces * kPiece;
  if (segment >= lengths.segments) return;
  const int64_t end = lesser(first + kPiece, lengths.batch);
  const int64_t size = sum_batch(lengths, segment, first, end, warp, limit, fault);
  if (warp.lane == 0) {
    atomicAdd(reinterpret_cast<unsigned long long*>(sizes + segment),
              static_cast<unsigned long long>(size));
  }
}

// A thread for each output length; `columns` is the batch, or 1 for an empty one.
__global__ void __launch_bounds__(kThreads)
    choose_lengths(Lengths in, const int64_t* in_offsets, Ints source, Lengths out, int64_t columns,
                   int64_t* sizes, int* fault) {
  const int64_t segment = thread_in_grid() / columns, b = thread_in_grid() % columns;
  if (segment >= out.segments) return;
  const int64_t from = source[segment];
  const bool sound = below(from, in.segments);
  if (!sound) *fault = 1;
  if (b == 0) sizes[segment] = sound ? in_offsets[from + 1] - in_offsets[from] : 0;
  if (sound && b < in.batch) out.values.set(segment * in.batch + b, in.values[from * in.batch + b]);
}

// Calls visit(element, row, segment, skip) for this thread's elements of [rows, size], each `skip`
// into its segment.
template <class Visit>
__device__ __forceinline__ void for_elements(const int64_t* offsets, int64_t segments, int64_t rows,
                                             int64_t size, Visit visit) {
  int64_t element = blockIdx.x * kTile + threadIdx.x;
  int64_t row = element / size, column = element % size;
  int64_t segment = 0, begin = 0, end = 0;
  for (int k = 0; k < kPerThread && row < rows; ++k) {
    if (column < begin || column >= end) {
      segment = owner_of(column, segments, [=](int64_t i) { return offsets[i]; });
      begin = offsets[segment];
      end = offsets[segment + 1];
    }
    visit(element, row, segment, column - begin);
    element += kThreads;
    column += kThreads;
    if (column >= size) {
      row += column / size;
      column %= size;
    }
  }
}

template <class Word>
__global__ void __launch_bounds__(kThreads) gather(SegmentMap map, const Word* in, Word* out) {
  for_elements(map.out_offsets, map.out_segments, map.rows, map.out_size,
               [&](int64_t element, int64_t row, int64_t segment, int64_t skip) {
                 out[element] = in[row * map.in_size + map.in_offsets[map.source[segment]] + skip];
               });
}

__global__ void __launch_bounds__(kThreads)
    list_copies(Ints source, int64_t count, uint64_t* sources, int64_t* copies) {
  const int64_t i = thread_in_grid();
  if (i >= count) return;
  sources[i] = source[i];
  copies[i] = i;
}

// Each input element adds up its copies. `copies` lists the output segments, sorted by `sources`.
template <class T>
__global__ void __launch_bounds__(kThreads)
    scatter(SegmentMap map, const uint64_t* sources, const int64_t* copies, const T* out_grad,
            T* in_grad) {
  const auto source = [=](int64_t i) { return static_cast<int64_t>(sources[i]); };
  int64_t known = -1, first = 0;
  for_elements(map.in_offsets, map.in_segments, map.rows, map.in_size,
               [&](int64_t element, int64_t row, int64_t segment, int64_t skip) {
                 if (segment != known) {  // Count the copies of earlier segments.
                   first = owner_of(segment - 1, map.out_segments + 1,
                                    [=](int64_t i) { return source(i - 1); });
                   known = segment;
                 }
                 decltype(widen(T{})) sum = 0;
                 for (int64_t i = first; i < map.out_segments && source(i) == segment; ++i) {
                   sum += widen(out_grad[row * map.out_size + map.out_offsets[copies[i]] + skip]);
                 }
                 round_into(in_grad[element], sum);
               });
}

}  // namespace

void CudaBackend::segment_offsets(const Lengths& lengths, int64_t limit, int64_t* offsets) {
  int lanes = 1;
  while (lanes < kWarp && lanes < lengths.batch) lanes *= 2;
  int64_t* sizes = arena_.array<int64_t>(lengths.segments);
  if (lengths.batch > kPiece && lengths.segments > 0 && experimental()) {
    const int64_t pieces = ceil_div(lengths.batch, kPiece);
    const auto stream = static_cast<cudaStream_t>(stream_);
    check(cudaMemsetAsync(sizes, 0, lengths.segments * sizeof(int64_t), stream), "a memset");
    launch("sum_lengths_in_pieces", sum_lengths_in_pieces,
           ceil_div(lengths.segments * pieces, kWarpsPerBlock), stream_, lengths, pieces, limit,
           sizes, fault());
  } else {
    launch("sum_lengths", sum_lengths, ceil_div(lengths.segments * lanes, kThreads), stream_,
           lengths, lanes, limit, sizes, fault());
  }
  cumsum({sizes, true}, {offsets, true}, 1, lengths.segments);
}

void CudaBackend::permute_lengths(const Lengths& in, const int64_t* in_offsets, Ints source,
                                  const Lengths& out, int64_t* out_offsets) {
  const int64_t columns = in.batch > 0 ? in.batch : 1;
  int64_t* sizes = arena_.array<int64_t>(out.segments);
  launch("choose_lengths", choose_lengths, ceil_div(out.segments * columns, kThreads), stream_, in,
         in_offsets, source, out, columns, sizes, fault());
  cumsum({sizes, true}, {out_offsets, true}, 1, out.segments);
}

void CudaBackend::gather_segments(const SegmentMap& map, const void* in, void* out,
                                  int64_t element_size) {
  const auto run = [&](auto size) {
    using Word = typename decltype(size)::Type;
    launch("gather", gather<Word>, ceil_div(map.rows * map.out_size, kTile), stream_, map,
           static_cast<const Word*>(in), static_cast<Word*>(out));
  };
  switch (element_size) {
    case 1: return run(WordOf<1>{});
    case 2: return run(WordOf<2>{});
    case 4: return run(WordOf<4>{});
    case 8: return run(WordOf<8>{});
    case 16: return run(WordOf<16>{});
    default: check(cudaErrorInvalidValue, "gather, which has no such element size");
  }
}

void CudaBackend::scatter_segments(const SegmentMap& map, const void* out_grad, void* in_grad,
                                   FloatType type) {
  const int64_t count = map.out_segments;
  Pairs copies = new_pairs(count);
  launch("list_copies", list_copies, ceil_div(count, kThreads), stream_, map.source, count,
         copies.keys, copies.values);
  copies = sorted(copies, count, map.in_segments);
  const auto run = [&](auto element) {
    using T = decltype(element);
    launch("scatter", scatter<T>, ceil_div(map.rows * map.in_size, kTile), stream_, map,
           copies.keys, copies.values, static_cast<const T*>(out_grad), static_cast<T*>(in_grad));
  };
  type == FloatType::kFloat64 ? run(double{}) : with_table_type(type, run);
}

}  // namespace ulpwatch::cuda
