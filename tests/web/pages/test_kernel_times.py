import pytest

from support.reports import measured, report
from ulpwatch.report import Kernel, Timing

pytestmark = pytest.mark.only_on("sqlite")

NAME = "at::native::reduce_kernel<512, 1, ReduceOp<float, <b>, unsigned int, float, 4, 4> >(float*)"


def on_a_gpu(seconds):
    kernels = (Kernel(NAME, seconds, 1), Kernel("Memset (Device)", 1.2e-6, 2))
    timings = {
        "forward": Timing((25e-6,), 25e-6),
        "forward kernels": Timing((seconds + 1.2e-6,), seconds + 1.2e-6, kernels=kernels),
    }
    return report(measured("speed", kind="benchmark", timings=timings))


def test_a_result_lists_its_kernels_and_their_total_has_a_history(site):
    site.judge(on_a_gpu(4.58e-6))
    page = site.http.get(site.judge(on_a_gpu(6.02e-6))["url"]).text
    row = page.partition("reduce_kernel")[2].partition("</tr>")[0]
    assert "&lt;b&gt;" in row
    assert ("4.58 µs" in row, "6.02 µs" in row) == (True, True)
    assert len(site.figures("/projects/demo/history?check=speed&figure=time")) == 2
