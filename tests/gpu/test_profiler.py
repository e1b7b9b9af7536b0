from support.gpu import checkouts, on_the_gpu


def test_the_kernel_is_listed_apart_from_its_call(tmp_path):
    case = "short_kernel[percent=0,trial=0]"
    root, _ = checkouts(tmp_path, "timing.py")
    result = on_the_gpu(root, "bench", "--case", case, "--mode=eager", to=tmp_path / "r.json")[case]
    assert list(result.timings) == ["forward", "forward kernels"], result.notes
    [kernel] = result.timings["forward kernels"].kernels
    assert (kernel.name.partition("(")[0], kernel.launches) == ("busy", 1)
