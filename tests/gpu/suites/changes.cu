// Small real CUDA kernels, each with a flag for its changed side. changes.py has their checks.
#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cstdint>
using bf16 = __nv_bfloat16;
#define LAUNCHER(name) \
  extern "C" void name(const void* x, void* y, int64_t rows, int64_t cols, int on, cudaStream_t s)
#define EACH(i, n)                                                          \
  for (int64_t i = blockIdx.x * (int64_t)blockDim.x + threadIdx.x; i < (n); \
       i += (int64_t)gridDim.x * blockDim.x)
static int blocks(int64_t n) {
  return (int)((n + 255) / 256 > 65535 ? 65535 : (n + 255) / 256 + (n == 0));
}
#define F (const float*)x, (float*)y
#define B (const bf16*)x, (bf16*)y

__global__ void twice(const float* x, float* y, int64_t n) { EACH(i, n) y[i] = 2 * x[i]; }
LAUNCHER(default_stream) { twice<<<blocks(rows * cols), 256, 0, on ? 0 : s>>>(F, rows * cols); }

__global__ void unguarded(const float* x, float* y) {
  int i = blockIdx.x * 256 + threadIdx.x;
  y[i] = 2 * x[i];
}
LAUNCHER(no_tail_guard) {
  if (on)
    unguarded<<<blocks(rows * cols), 256, 0, s>>>(F);
  else
    twice<<<blocks(rows * cols), 256, 0, s>>>(F, rows * cols);
}

__global__ void twice4(const float4* x, float4* y, int64_t n) {
  EACH(i, n) {
    float4 v = x[i];
    y[i] = {2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w};
  }
}
static void vectorised(const void* x, void* y, int64_t n, bool wide, cudaStream_t s) {
  if (wide && n % 4 == 0)
    twice4<<<blocks(n / 4), 256, 0, s>>>((const float4*)x, (float4*)y, n / 4);
  else
    twice<<<blocks(n), 256, 0, s>>>(F, n);
}
LAUNCHER(assumes_alignment) { vectorised(x, y, rows * cols, on, s); }
LAUNCHER(checks_alignment) { vectorised(x, y, rows * cols, on && (uintptr_t)x % 16 == 0, s); }

__global__ void by_row(const float* x, float* y, int64_t cols, int in_y) {
  int64_t row = in_y ? blockIdx.y : blockIdx.x;
  for (int64_t c = threadIdx.x; c < cols; c += blockDim.x)
    y[row * cols + c] = 2 * x[row * cols + c];
}
LAUNCHER(rows_in_grid_y) { by_row<<<on ? dim3(1, rows) : dim3(rows), 128, 0, s>>>(F, cols, on); }
LAUNCHER(thread_per_column) { by_row<<<rows, on ? cols : 128, 0, s>>>(F, cols, 0); }

__global__ void by_row32(const float* x, float* y, int cols) {
  int start = (int)(blockIdx.x * (unsigned)cols);
  for (int c = threadIdx.x; c < cols; c += blockDim.x) (y + start)[c] = 2 * (x + start)[c];
}
LAUNCHER(int32_offset) {
  if (on)
    by_row32<<<rows, 128, 0, s>>>(F, cols);
  else
    by_row<<<rows, 128, 0, s>>>(F, cols, 0);
}

__global__ void tree_sum(const float* x, float* y, int64_t cols, int sync, int clear) {
  __shared__ float part[1024];
  float sum = 0;
  for (int64_t c = threadIdx.x; c < cols; c += blockDim.x) sum += x[blockIdx.x * cols + c];
  if (clear || threadIdx.x < cols) part[threadIdx.x] = sum;
  __syncthreads();
  for (int step = blockDim.x / 2; step; step /= 2) {
    if (threadIdx.x < step) part[threadIdx.x] += ((volatile float*)part)[threadIdx.x + step];
    if (sync || step > 32) __syncthreads();
  }
  if (threadIdx.x == 0) y[blockIdx.x] = part[0];
}
LAUNCHER(unset_shared) { tree_sum<<<rows, 256, 0, s>>>(F, cols, 1, !on); }
LAUNCHER(block_size) { tree_sum<<<rows, on ? 64 : 512, 0, s>>>(F, cols, 1, 1); }

// The second reduction reuses the first one's shared word; the changed side has no barrier between
// them.
__global__ void centred(const float* x, float* y, int64_t cols, int barrier) {
  __shared__ float part[32];
  float value = x[blockIdx.x * cols + threadIdx.x], totals[2];
  for (int pass = 0; pass < 2; ++pass) {
    float v = pass ? (value - totals[0] / cols) * (value - totals[0] / cols) : value;
    for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
    if (threadIdx.x % 32 == 0) part[threadIdx.x / 32] = v;
    __syncthreads();
    totals[pass] = 0;
    for (int w = 0; w < blockDim.x / 32; ++w) totals[pass] += part[w];
    if (barrier) __syncthreads();
  }
  y[blockIdx.x * cols + threadIdx.x] =
      (value - totals[0] / cols) * rsqrtf(totals[1] / cols + 1e-5f);
}
LAUNCHER(missing_barrier) { centred<<<rows, cols, 0, s>>>(F, cols, !on); }

__global__ void half_atomics(const bf16* x, bf16* y, int64_t cols) {
  float sum = 0;
  for (int64_t c = threadIdx.x; c < cols; c += blockDim.x) sum += (float)x[blockIdx.x * cols + c];
  atomicAdd(y + blockIdx.x, (bf16)sum);
}
__global__ void warp_sum(const bf16* x, bf16* y, int64_t cols) {
  float sum = 0;
  for (int64_t c = threadIdx.x; c < cols; c += 32) sum += (float)x[blockIdx.x * cols + c];
  for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
  if (threadIdx.x == 0) y[blockIdx.x] = sum;
}
LAUNCHER(bf16_atomics) {
  cudaMemsetAsync(y, 0, rows * 2, s);
  if (on)
    half_atomics<<<rows, 32, 0, s>>>(B, cols);
  else
    warp_sum<<<rows, 32, 0, s>>>(B, cols);
}

template <class T>
__global__ void tanh_kernel(const T* x, T* y, int64_t n, int approximate) {
  EACH(i, n) {
    float v = x[i], r;
    if (approximate)
      asm("tanh.approx.f32 %0, %1;" : "=f"(r) : "f"(v));
    else
      r = tanhf(v);
    y[i] = r;
  }
}
LAUNCHER(tanh_approx_fp32) { tanh_kernel<<<blocks(rows * cols), 256, 0, s>>>(F, rows * cols, on); }
LAUNCHER(tanh_approx_bf16) { tanh_kernel<<<blocks(rows * cols), 256, 0, s>>>(B, rows * cols, on); }

template <class T>
__global__ void silu(const T* x, T* y, int64_t n, int fast) {
  EACH(i, n) {
    float v = x[i];
    y[i] = fast ? __fdividef(v, 1 + __expf(-v)) : v / (1 + expf(-v));
  }
}
LAUNCHER(fast_exp_bf16) { silu<<<blocks(rows * cols), 256, 0, s>>>(B, rows * cols, on); }
LAUNCHER(fast_exp_fp32) { silu<<<blocks(rows * cols), 256, 0, s>>>(F, rows * cols, on); }

__global__ void wild(const float* x, float* y) { y[threadIdx.x] = x[(int64_t)1 << 40]; }
LAUNCHER(illegal_address) {
  if (on)
    wild<<<1, 32, 0, s>>>(F);
  else
    twice<<<blocks(rows * cols), 256, 0, s>>>(F, rows * cols);
}

// A read past the end whose value is thrown away: harmless until the tensor ends a mapping.
__global__ void prefetching(const float* x, float* y, int64_t n, int on) {
  EACH(i, n) {
    float ahead;
    if (on) asm volatile("ld.volatile.global.f32 %0, [%1];" : "=f"(ahead) : "l"(x + i + 64));
    y[i] = 2 * x[i];
  }
}
LAUNCHER(reads_past_end) { prefetching<<<blocks(rows * cols), 256, 0, s>>>(F, rows * cols, on); }

LAUNCHER(host_sync) {
  twice<<<blocks(rows * cols), 256, 0, s>>>(F, rows * cols);
  if (on) cudaStreamSynchronize(s);
}

// For timing: `on` is the number of dependent steps for each element.
__global__ void busy(const float* x, float* y, int64_t n, int steps) {
  EACH(i, n) {
    float v = x[i], z = 0;
    for (int k = 0; k < steps; ++k) z = fmaf(z, 0.5f, v);
    y[i] = z;
  }
}
LAUNCHER(steps) { busy<<<blocks(rows * cols), 256, 0, s>>>(F, rows * cols, on); }
