// Picks the instruction set at run time.
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "cpu/rows.h"

namespace ulpwatch::cpu {
namespace {

struct Isa {
  const char* name;
  bool supported;
  RowKernels (*kernels)(FloatType);
};

Isa choose() {
  const Isa known[] = {
#ifdef __x86_64__
      {"avx512",
       __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq"),
       avx512_kernels},
      // Every processor with both also has F16C.
      {"avx2", __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"), avx2_kernels},
#endif
      {"portable", true, portable_kernels},
  };
  const char* setting = std::getenv("ULPWATCH_KERNELS_ISA");
  const std::string wanted = setting ? setting : "";
  std::string choices;
  for (const Isa& isa : known) {
    if (!isa.supported) continue;
    if (wanted.empty() || wanted == isa.name) return isa;
    choices += (choices.empty() ? "" : ", ") + std::string(isa.name);
  }
  throw std::runtime_error("ULPWATCH_KERNELS_ISA is '" + wanted + "', but this processor runs " +
                           choices);
}

}  // namespace

RowKernels row_kernels(FloatType type) {
  static const Isa isa = choose();
  return isa.kernels(type);
}

}  // namespace ulpwatch::cpu
