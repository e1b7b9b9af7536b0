"""A report as JUnit XML, which CI systems show as tests."""

from __future__ import annotations

from xml.etree import ElementTree

from ulpwatch.output.findings import describe
from ulpwatch.output.terminal import explain
from ulpwatch.output.text import printable
from ulpwatch.report import Report


def render(report: Report) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="ulpwatch")

    def add(
        group: str, name: str, seconds: float, tag: str | None, message: str, text: str
    ) -> ElementTree.Element:
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname=printable(group),
            name=printable(name),
            time=f"{seconds:.3f}",
        )
        if tag is not None:
            ElementTree.SubElement(case, tag, message=printable(message)).text = printable(text)
        return case

    for result in report.results:
        tag, text = None, ""
        if result.fails_the_command:
            tag, text = "failure", explain(result)
        elif result.status != "pass":
            tag = "skipped"
        name = result.node_id.partition("::")[2] or f"{result.case} {result.mode}"
        case = add(result.suite, name, result.seconds, tag, result.reason, text)
        if shown := [describe(result, one) for one in result.findings if not one.is_minor]:
            ElementTree.SubElement(case, "system-out").text = "\n\n".join(shown)
    for error in report.errors:
        add("ulpwatch", "collection", 0, "error", error.partition("\n")[0], error)
    suite.set("tests", str(len(suite)))
    for total, tag in [("failures", "failure"), ("errors", "error"), ("skipped", "skipped")]:
        suite.set(total, str(len(suite.findall(f"*/{tag}"))))
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=False) + "\n"
