"""Which of a worker's values are secret, and the forms in which each is found."""

import sys
import threading
from dataclasses import replace

import pytest

from support.reports import measured, report
from ulpwatch.codec import dumps, loads
from ulpwatch.reach import Record
from ulpwatch.verdict.rematch_records import Retry
from ulpwatch_service.settings import Settings
from ulpwatch_worker.earlier import unmasked
from ulpwatch_worker.job_log import JobLog
from ulpwatch_worker.machine.base_environment import inspect_base
from ulpwatch_worker.machine.devices import WorkerSetup
from ulpwatch_worker.machine.secrets import find_secrets
from ulpwatch_worker.masking import Masker, Secret

TOKEN = "hf_MadeUp0123456789abcdefXYZ"
MASKER = Masker([Secret(TOKEN, "HF_TOKEN", is_given=True)])


@pytest.fixture(scope="module")
def base():
    return inspect_base(sys.executable)


@pytest.fixture
def masker_for(monkeypatch, tmp_path, base):
    def masker_for(name, value, fork=False):
        monkeypatch.setenv(name, value)
        setup = WorkerSetup(Settings(data=tmp_path, pass_env=name), base, None)
        return Masker(find_secrets(setup, fork))

    return masker_for


@pytest.mark.parametrize(
    ("name", "value", "printed"),
    [
        ("PIP_INDEX_URL", "https://team:p%40ss%2Fw0rd@host/simple", "p@ss/w0rd"),
        ("PIP_INDEX_URL", "https://team:hunter2@host/simple", "hunter2"),
        ("PIP_INDEX_URL", "https://team:hunter2@host/simple", "dGVhbTpodW50ZXIy"),
        ("PIP_INDEX_URL", "https://Made-Up-Token@host/simple", "Made-Up-Token"),
        ("PIP_INDEX_URL", "https://host/aB3dE6gH9jK2mN5p/team/simple", "aB3dE6gH9jK2mN5p"),
        ("PIP_FIND_LINKS", "https://a/x https://host/wheels?token=made-up&x=1", "made-up"),
        ("https_proxy", "team:made-up@proxy:3128", "made-up"),
        ("CMAKE_ARGS", "-DA=1 -DLICENSE_KEY=made-up", "made-up"),
        ("DB_PASSWORD", "made up/é", "made%20up%2f%c3%a9"),
        ("DB_PASSWORD", "made up/é", "made+up%2F%C3%A9"),
        ("DB_PASSWORD", 'made "up"', r"made \"up\""),
        ("LICENCE", "Made-Up!value", "Made-Up!value"),
        ("SIGNER", "-----BEGIN-----\nMIIB0a1b2c3d4e5f/+x\n-----END-----", "MIIB0a1b2c3d4e5f/+x"),
    ],
)
def test_a_secret_is_found_in_its_variable(masker_for, name, value, printed):
    masked = masker_for(name, value).mask_text(f"a {printed} b")
    assert masked.startswith(f"a ***{name}") and masked.endswith("*** b")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TRITON_DEBUG", "1"),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("KERNEL_DTYPE", "torch.bfloat16"),
        ("MAX_ELEMENTS", "1048576"),
        ("HF_HOME", "/data/models/cache"),
        ("HF_ENDPOINT", "https://mirror.example.com/hub"),
        ("MODEL", "some-lab/Model-3.1-8B"),
        ("EXTRA_FLAGS", "-O3 -march=native"),
        ("PIP_INDEX_URL", "https://deploy@host/simple"),
    ],
)
def test_a_setting_is_left_as_it_is(masker_for, name, value):
    line = f"[1/2] {name}={value}, 1 passed, deploy to git@host:a/b"
    assert masker_for(name, value).mask_text(line) == line


def test_a_password_that_is_a_word_changes_no_name_or_status(masker_for):
    masker = masker_for("PIP_INDEX_URL", "https://team:forward@host/simple")
    results = measured("forward"), measured("b", status="fail", reason="it sent forward")
    masked = masker.mask_record(report(*results)).results
    assert masked[0] == report(*results).results[0]
    assert (masked[1].status, masked[1].reason) == ("fail", "it sent ***PIP_INDEX_URL***")


def test_what_is_left_of_a_shortened_secret_is_masked():
    assert MASKER.mask_text(f"assert '{TOKEN[:12]}...{TOKEN[-13:]}' == 1") == (
        "assert '***HF_TOKEN***...***HF_TOKEN***' == 1"
    )
    assert MASKER.mask_text(f"{TOKEN[5:]} or {TOKEN[:20]}…") == "***HF_TOKEN*** or ***HF_TOKEN***…"
    assert MASKER.mask_text(f"{TOKEN[:9]}Other") == f"{TOKEN[:9]}Other"


@pytest.mark.parametrize(
    ("name", "fork", "is_given"),
    [("HF_TOKEN", False, True), ("HF_TOKEN", True, False), ("ULPWATCH_ADMIN_TOKEN", False, False)],
)
def test_masks_tell_a_job_nothing_of_a_secret_that_it_is_not_given(
    masker_for, name, fork, is_given
):
    masker, mask = masker_for(name, TOKEN, fork), f"***{name}***"
    assert masker.mask_text(f"a {TOKEN} b") == f"a {mask} b"
    assert masker.unmask_record(Retry(mask, "eager", 1)).case == (TOKEN if is_given else mask)
    assert masker.mask_text(TOKEN[:10]) == (mask if is_given else TOKEN[:10])


def test_the_password_of_any_url_is_masked():
    line = "at https://ci:{}@host:8080/a@b and http://host:8080/c"
    assert Masker().mask_text(line.format("x1")) == line.format("***")


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("filler", [0, 9000], ids=["short", "long"])
def test_a_secret_is_masked_wherever_the_output_is_split(site, filler):
    id = site.post("main")
    log = JobLog(site.queue, site.claim(), threading.Event(), masker=MASKER)
    printed = f"{'x' * filler}{TOKEN[:4]}\x1b[1m{TOKEN[4:]}\x1b[0m"
    for split in range(filler, len(printed)):
        log.write(printed[:split]), log.write(printed[split:])
    log.flush()
    assert site.log(id) == f"{'x' * filler}***HF_TOKEN***" * (len(printed) - filler)


def test_an_earlier_report_is_unmasked_and_is_not_used_if_its_record_cannot_be():
    own = replace(report(measured(TOKEN)), record=Record(files={f"data/{TOKEN}.csv": "absent"}))
    stored = dumps(MASKER.mask_record(own)).encode()
    assert TOKEN.encode() not in stored
    assert loads(unmasked(stored, MASKER).report) == own
    assert unmasked(stored, Masker()).report is None
