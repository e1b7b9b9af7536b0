"""What `--summary` writes."""

import re
from dataclasses import replace

from support.reports import failed, measured, report
from ulpwatch.cli import main
from ulpwatch.output.summary import render
from ulpwatch.verdict.acceptance import accept
from ulpwatch.verdict.compare import Comparison, compare


def summary(after, before):
    return render(Comparison(accept(compare(after, before), {}), before, "main"))


def test_it_tells_what_ran_what_is_wrong_how_to_accept_that_and_what_is_accepted():
    before = report(*map(measured, ("meant", "worse", "steady", "gone")), failed("old"))
    after = report(
        measured("meant", 9.0),
        measured("worse", 1.4),
        measured("steady", carried=True),
        failed("old"),
    )
    text = summary(replace(after, acceptances={"meant: error up to 50x": "Twice as fast"}), before)
    parts = [
        "### ❌ ulpwatch: 1 newly wrong",
        "3 results ran, and 1 was carried over",
        "Newly wrong, against `main`",
        "`worse` in `eager`: **0.29 → 1.40 ULP**",
        '[accepted]\n"worse: error up to 6.8x" = ""\n```',
        "The reason is `Twice as fast`\n\n- `meant` in `eager`",
        "1 already failing",
        "1 removed</summary>",
    ]
    assert sorted(parts, key=text.index) == parts
    unchanged = summary(replace(before, not_carried="the config changed"), before)
    assert "✅" in unchanged and "none was carried over: `the config changed`" in unchanged


def test_users_text_stays_text_and_within_githubs_limit():
    hostile = "``` @everyone <img src=x> [a](b)\n# 🔥\udc80" + "🔥" * 3000
    before = report(*(measured(f"c{n}{hostile}") for n in range(40)))
    text = summary(report(*(measured(one.check, 1.4) for one in before.results)), before)
    assert len(text.encode()) < 65_536 and text.endswith("have the rest.\n")
    outside_code = re.sub(r"(`+)(?!`).*?(?<!`)\1(?!`)", "", text, flags=re.DOTALL)
    assert not re.search("@everyone|<img|🔥", outside_code)


def test_a_command_that_cannot_run_still_writes_it(tmp_path, monkeypatch, capsys):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    assert main(["check", "--summary", "out/summary.md"]) == 2
    text = (tmp_path / "out/summary.md").read_text()
    assert "could not be checked" in text and text.count("there is no ulpwatch.toml") == 1
    assert main(["check", "--html", "page.html"]) == 2
    assert "--html needs the `ulpwatch` command" in capsys.readouterr().err
