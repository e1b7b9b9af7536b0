"""Many failures with one cause take a few lines."""

from dataclasses import replace

from support.reports import recorded, report
from ulpwatch.output import terminal
from ulpwatch.output.progress import Progress


def failing(name, reason, kind="assertion", frame="torch/cuda/__init__.py:522"):
    trace = f"tests/test_ops.py:7: in {name}\n    run()\n{frame}: in inner\nE   {reason}"
    fields = {"reason": reason, "faults": ("call", kind), "traceback": trace}
    return recorded(name, None, status="fail", **fields)


NO_CUDA = [failing(f"test_{n}", "AssertionError: Torch not compiled with CUDA") for n in range(81)]


def test_each_cause_is_explained_once():
    sizes = [failing(f"test_x{n}", f"ValueError: size {n}", "exception", f"a:{n}") for n in (1, 2)]
    unrelated = [failing(f"test_y{n}", "assert False", frame=f"test_ops.py:{n}") for n in (1, 2)]
    text = terminal.render(report(*NO_CUDA, *sizes, *unrelated))
    assert text.count("FAIL  ") == 4
    assert "likewise in 80 more tests: tests/test_ops.py::test_1," in text
    assert "likewise in 1 more test: tests/test_ops.py::test_x2" in text


def test_a_new_failure_is_not_folded_into_an_old_one():
    old, new = replace(NO_CUDA[0], change="same"), replace(NO_CUDA[1], change="regressed")
    assert terminal.render(report(old, new)).count("FAIL  ") == 2


def test_files_that_lack_one_module_are_one_error():
    errors = [f"t{n}.py cannot be collected: No module named 'a'\ntrace {n}" for n in range(9)]
    text = terminal.render(replace(report(), errors=(*errors, "pytest cannot start")))
    assert text.count("error: ") == 2
    assert "trace 0\nlikewise in 8 more files: t1.py, t2.py, t3.py, …" in text


def test_progress_gives_a_cause_once_and_tells_a_worker_of_every_failure(tmp_path, capsys):
    progress = Progress(None, tmp_path / "failures")
    for done, result in enumerate(NO_CUDA, 1):
        progress.show(result.measurement, done, len(NO_CUDA))
    assert capsys.readouterr().err.count("Torch not compiled") == 1
    assert len((tmp_path / "failures").read_text().splitlines()) == len(NO_CUDA)
