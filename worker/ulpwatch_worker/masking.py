"""Taking secrets out of what a job prints and reports, before it leaves the worker.

A mask names the secret's variable or file, as in `***HF_TOKEN***`. Two cases whose names differ
only by a secret therefore stay apart, and a case that the server asks for can be found again.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, is_dataclass, replace
from functools import cache
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

T = TypeVar("T")

#: Every mask starts and ends with it.
MARK = "***"
#: The fields of a report, an answer or a cause that are for people to read. All other strings are
#: names, by which results are paired.
_PROSE = frozenset(
    {
        "reason",
        "notes",
        "traceback",
        "unsteady",
        "summary",
        "errors",
        "problems",
        "cause",
        "not_carried",
    }
)
#: Of a secret that was cut short, the fewest characters that are masked. Fewer match by chance.
_SHORTEST_PART = 8
#: Pytest and the harness shorten a text with an ellipsis, or keep only its start or its end.
_CUTS = ("…", "...", "\n")
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")
#: Output with no line break is passed on once there are this many characters of it.
_LONGEST_HELD = 8192


@dataclass(frozen=True)
class Secret:
    """One line of text that must not leave the worker.

    Attributes:
        origin: The variable or the file that holds it.
        is_given: The job can read it. Only then is it unmasked for the job, or are parts of it
            masked, since a job that guessed could tell from the masks which parts were right.
        is_a_word: It could be in a name by chance, as "forward" could, so names keep it.
    """

    text: str
    origin: str
    is_given: bool = False
    is_a_word: bool = False


class Masker:
    """Masks a set of secrets, and the password in any URL."""

    def __init__(self, secrets: Iterable[Secret] = ()) -> None:
        masks: dict[str, str] = {}
        words, counts = set(), Counter[str]()
        self._given: set[str] = set()
        for secret in secrets:
            for text in _spellings(secret.text):
                if text not in masks:
                    counts[secret.origin] += 1
                    number = f".{counts[secret.origin]}" if counts[secret.origin] > 1 else ""
                    masks[text] = f"{MARK}{secret.origin}{number}{MARK}"
                if secret.is_given:
                    self._given.add(text)
                if secret.is_a_word:
                    words.add(text)
        # The longest come first, since one secret may hold another.
        self._masks = dict(sorted(masks.items(), key=lambda item: -len(item[0])))
        self._in_names = {text: mask for text, mask in self._masks.items() if text not in words}

    def mask_text(self, text: str) -> str:
        pieces, done = [], 0
        for start, end, mask in self._spans(text):
            if start >= done:
                pieces += [text[done:start], mask]
            done = max(done, end)
        return "".join(pieces) + text[done:]

    def mask_record(self, record: T) -> T:
        """A copy of a dataclass, with every string in it masked."""
        masked: T = _map_strings(record, _replacing(self._in_names), cache(self.mask_text))
        return masked

    def unmask_record(self, record: T) -> T:
        """A copy in which cases have the names by which the harness knows them."""
        masks = self._in_names.items()
        unmask = _replacing({mask: text for text, mask in masks if text in self._given})
        unmasked: T = _map_strings(record, unmask, unmask)
        return unmasked

    def whole_part(self, output: str) -> int:
        """How much of some output can be masked now, as no secret in it may be unfinished."""
        lines = output.rfind("\n") + 1
        longest = len(next(iter(self._masks), ""))
        if len(output) - lines <= longest + _LONGEST_HELD:
            return lines
        split = len(output) - longest - _LONGEST_HELD // 2
        for start, end, _ in reversed(self._spans(output)):
            if start < split < end:
                split = start
        return split

    def _spans(self, text: str) -> list[tuple[int, int, str]]:
        """The start, the end and the mask of each thing to hide, in order. They may overlap."""
        spans = [
            (start, end, mask)
            for secret, mask in self._masks.items()
            if secret[:_SHORTEST_PART] in text or secret[-_SHORTEST_PART:] in text
            for start, end in _places_of(secret, text)
            if end - start == len(secret) or secret in self._given
        ]
        spans += [(*found.span(1), MARK) for found in _URL_PASSWORD.finditer(text)]
        return sorted(spans, key=lambda span: (span[0], -span[1]))


def _spellings(secret: str) -> list[str]:
    """As it is, as it is in a URL, and as Python and JSON quote it."""
    in_urls = [quote(secret.encode(errors="replace"), safe) for safe in ("", "/")]
    in_urls.append(quote_plus(secret.encode(errors="replace")))
    in_urls += [re.sub("%..", lambda code: code[0].lower(), text) for text in in_urls]
    return [secret, *in_urls, repr(secret)[1:-1], json.dumps(secret)[1:-1]]


def _places_of(secret: str, text: str) -> Iterator[tuple[int, int]]:
    """Where the secret is whole, and where its start or its end lies next to a cut."""
    head, tail = secret[:_SHORTEST_PART], secret[-_SHORTEST_PART:]
    for found in re.finditer(f"(?={re.escape(head)})", text):
        start = found.start()
        end = start + _shared_start(secret, text[start : start + len(secret)])
        if end - start == len(secret) or end == len(text) or text.startswith(_CUTS, end):
            yield start, end
    for found in re.finditer(f"(?={re.escape(tail)})", text):
        end = found.start() + len(tail)
        start = end - _shared_start(secret[::-1], text[max(end - len(secret), 0) : end][::-1])
        if start == 0 or text.endswith(_CUTS, 0, start):
            yield start, end


def _shared_start(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(one), len(other)))


def _replacing(replacements: dict[str, str]) -> Callable[[str], str]:
    if not replacements:
        return str
    pattern = re.compile("|".join(map(re.escape, replacements)))
    return cache(lambda text: pattern.sub(lambda found: replacements[found[0]], text))


def _map_strings(value: Any, change: Callable[[str], str], in_prose: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, dict):
        return {change(key): _map_strings(item, change, in_prose) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        fields = {
            name: _map_strings(item, in_prose if name in _PROSE else change, in_prose)
            for name, item in vars(value).items()
        }
        return value if fields == vars(value) else replace(value, **fields)
    return type(value)(_map_strings(item, change, in_prose) for item in value)
