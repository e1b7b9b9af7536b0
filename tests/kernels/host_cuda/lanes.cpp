// Schedules the threads of a block. A warp runs as far as it can before the next one starts, and
// every other block takes its warps and lanes in reverse, so a missing barrier changes results.
//
// Compiled without sanitizers, which would mistake a switch of stacks for an exception.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>

namespace host_cuda {
namespace {

constexpr int kWarp = 32, kMaxThreads = 1024;
constexpr size_t kStackBytes = 128 << 10;

enum class State { kReady, kInShuffle, kInBlockSync, kFinished };

struct Thread {
  void* resume[5];
  bool started;
  State state;
  unsigned mask;
  int source;
  uint64_t offered, received;
};

Thread threads[kMaxThreads];
void* scheduler[5];
const std::function<void()>* body;

[[noreturn]] void die(const char* why) {
  std::fprintf(stderr, "host CUDA: %s, in block %u\n", why, blockIdx.x);
  std::abort();
}

// The builtins save no signal mask, so a switch needs no system call. What follows a setjmp must
// be noreturn: a tail call would give up the frame that the jump comes back to.
[[noreturn, gnu::noipa]] void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void pause(State state) {
  threads[threadIdx.x].state = state;
  if (!__builtin_setjmp(threads[threadIdx.x].resume)) jump(scheduler);
}

void thread_main() {
  for (;;) {
    (*body)();
    pause(State::kFinished);
  }
}

[[noreturn, gnu::noipa]] void start_thread() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = std::malloc(kStackBytes), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&context, thread_main, 0);
  threads[threadIdx.x].started = true;
  setcontext(&context);
  die("a thread cannot start");
}

[[gnu::noipa]] void run_thread(unsigned id) {
  threadIdx.x = id;
  if (__builtin_setjmp(scheduler)) return;
  threads[threadIdx.x].started ? jump(threads[threadIdx.x].resume) : start_thread();
}

// Completes each shuffle that all the lanes of its mask have reached.
bool complete_shuffles(Thread* warp) {
  bool any = false;
  for (int lane = 0; lane < kWarp; ++lane) {
    if (warp[lane].state != State::kInShuffle) continue;
    const unsigned mask = warp[lane].mask;
    unsigned arrived = 0;
    for (int k = 0; k < kWarp; ++k) {
      if (warp[k].state == State::kInShuffle && warp[k].mask == mask) arrived |= 1u << k;
    }
    if (arrived != mask) continue;
    for (int k = 0; k < kWarp; ++k) {
      if (!(mask >> k & 1)) continue;
      warp[k].received = warp[warp[k].source].offered;
      warp[k].state = State::kReady;
    }
    any = true;
  }
  return any;
}

void run_block(unsigned count, bool reversed) {
  const auto nth = [&](unsigned i) { return reversed ? count - 1 - i : i; };
  for (;;) {
    for (unsigned i = 0; i < count; ++i) threads[i].state = State::kReady;
    for (unsigned first = 0; first < count; first += kWarp) {
      do {
        for (unsigned i = first; i < first + kWarp; ++i) {
          if (threads[nth(i)].state == State::kReady) run_thread(nth(i));
        }
      } while (complete_shuffles(threads + nth(first) / kWarp * kWarp));
    }
    for (unsigned i = 0; i < count; ++i) {
      if (threads[i].state == State::kInShuffle) die("a shuffle waits for a lane that never comes");
      if (threads[i].state != threads[0].state) die("only some threads reach __syncthreads");
    }
    if (threads[0].state == State::kFinished) return;
  }
}

}  // namespace

void run_grid(unsigned blocks, unsigned count, const std::function<void()>& kernel) {
  static unsigned turn = 0;
  if (count % kWarp != 0) die("a block must be whole warps");
  body = &kernel;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) run_block(count, ++turn % 2 == 0);
}

void sync_block() { pause(State::kInBlockSync); }

uint64_t exchange(unsigned mask, uint64_t bits, int source) {
  if (!(mask >> lane() & 1) || !(mask >> source & 1))
    die("a shuffle names a lane outside its mask");
  Thread& self = threads[threadIdx.x];
  self.mask = mask;
  self.source = source;
  self.offered = bits;
  pause(State::kInShuffle);
  return self.received;
}

}  // namespace host_cuda
