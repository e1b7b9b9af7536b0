import subprocess
from dataclasses import replace

from support.reports import report
from support.requirements import require
from ulpwatch.impact.kernel_notes import with_kernel_notes
from ulpwatch.reach import Record
from ulpwatch.runner.cuobjdump import registers_in

SOURCE = """
namespace pkg { namespace {
template <int N> __global__ void __launch_bounds__(1024, 2) mirror(float* x) {
  float held[N];
#pragma unroll
  for (int i = 0; i < N; i++) held[i] = x[threadIdx.x + i * 1024];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < N; i++) x[threadIdx.x + i * 1024] = held[N - 1 - i] * held[i];
}
}
void run(float* x) { mirror<2><<<1, 1>>>(x); mirror<WIDTH><<<1, 1>>>(x); }
}
extern "C" __global__ void fill(float* x) { x[0] = 1; }
"""


def test_a_kernel_that_comes_to_spill_is_named(tmp_path):
    def built(width):
        source = tmp_path / f"{width}.cu"
        source.write_text(SOURCE.replace("WIDTH", str(width)))
        command = [require("nvcc"), "-fatbin", "-arch=sm_80", source, "-o", tmp_path / "kernels"]
        subprocess.run(command, check=True)
        record = Record(registers={"_C.so": registers_in(tmp_path / "kernels")})
        return replace(report(), record=record)

    before, after = built(4), built(64)
    assert set(before.record.registers["_C.so"]) == {"fill on sm_80", "pkg::mirror on sm_80"}
    [note] = with_kernel_notes(after, before).kernel_notes
    assert (note.kind, note.kernel, note.change[:4]) == ("spills", "pkg::mirror on sm_80", "0 → ")
    assert not with_kernel_notes(before, after).kernel_notes
    assert registers_in(tmp_path / "4.cu") == {}
