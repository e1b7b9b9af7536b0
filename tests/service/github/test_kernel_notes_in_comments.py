import pytest

from support.deliveries import pull
from support.records import calling, reaching, record_of
from support.reports import measured
from ulpwatch.reach import INSTALLED, Registers

pytestmark = pytest.mark.only_on("postgresql")

KERNELS = "def op(x): ...\n" + "".join(f"@triton.jit\ndef k{n}(x): ...\n" for n in range(3))
FILE = f"{INSTALLED}pkg/kernels.py"


def ran(text, first, spilled):
    spills = calling(f"{FILE}::k1", registers={f"{FILE}::k1": Registers(spilled, 255)})
    return reaching(record_of({FILE: text}), (measured("a"), first), (measured("b"), spills))


def test_the_comment_and_the_page_have_the_notes_and_the_commit_passes(linked):
    main = linked.repo.commit(files={"ulpwatch.toml": ""})
    linked.site.judge(ran(KERNELS, calling(f"{FILE}::k0", code=[f"{FILE}::op"]), 0), main)
    linked.repo.branch("topic")
    linked.deliver(pull(sha := linked.repo.commit()))
    linked.answer(ran(KERNELS.replace("k2(x)", "k2(y)").replace("op(x)", "op(y)"), calling(), 48))
    assert linked.hub.check_of(sha)["conclusion"] == "success"
    comment, page = linked.hub.comment_on(7), linked.site.http.get("/runs/2").text
    assert "- `pkg/kernels.py::k0`, for `a` in `eager`" in comment
    parts = ["no longer called", "k0<", "spills", "0 → 48 bytes", "nothing reaches", "k2<"]
    for text in (comment.replace("`", "<"), page):
        assert sorted(parts, key=text.index) == parts
