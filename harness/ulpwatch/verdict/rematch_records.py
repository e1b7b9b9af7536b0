"""What a rematch is asked to do, and what it answers.

A rematch measures some cases a second time, beside another commit that is called the rival. It
retries failures, to tell flaky ones apart, times benchmarks in alternation, and runs each commit's
checks on the other's code.
"""

from __future__ import annotations

from dataclasses import dataclass

from ulpwatch.report import Key, Measurement, Paired


@dataclass(frozen=True)
class Retry:
    """A request to run one case in one mode again.

    Attributes:
        tries: How often to run it on each commit, each time in another process.
        failed: Whether it failed. Otherwise it passed, but was worse than the baseline's.
        inputs: The derived inputs that the baseline tried, which are tried whatever they cost.
        in_doubt: The only derived inputs that a check tries, unless it passes or fails against
            expectation. With None it is explored again.
        explores: A test that passed first gets derived inputs on both commits: its `inputs`, or
            else those that it can afford. Its tries follow only if it is worse on one of them.
    """

    case: str
    mode: str
    tries: int
    failed: bool = False
    inputs: tuple[str, ...] = ()
    in_doubt: tuple[str, ...] | None = None
    explores: bool = False


@dataclass(frozen=True)
class Request:
    """All that one rematch is asked to do.

    Attributes:
        timed: The keys of the benchmarks to time in alternation.
        our_checks: The keys of the commit's checks and tests to run on the rival's code.
        their_checks: Those of the rival's to run on the commit's code.
        directions: Each is a key and a direction. A benchmark that has any is timed in no other.
    """

    retries: tuple[Retry, ...] = ()
    timed: tuple[tuple[str, ...], ...] = ()
    our_checks: tuple[tuple[str, ...], ...] = ()
    their_checks: tuple[tuple[str, ...], ...] = ()
    directions: tuple[tuple[str, ...], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.retries or self.timed or self.our_checks or self.their_checks)

    @property
    def timed_keys(self) -> list[Key]:
        return [(case, mode) for case, mode in self.timed]

    def times(self, key: Key, direction: str) -> bool:
        """Whether that direction of a timed benchmark is wanted."""
        chosen = [name for case, mode, name in self.directions if (case, mode) == key]
        return direction in chosen or not chosen


@dataclass(frozen=True)
class Speed:
    """The time of one direction of a benchmark, as a ratio to the rival's."""

    case: str
    mode: str
    direction: str
    paired: Paired

    @property
    def key(self) -> Key:
        return self.case, self.mode


@dataclass(frozen=True)
class Answer:
    """What a rematch measured.

    Attributes:
        ours: Every retry on the commit.
        theirs: Every retry on the rival.
        problems: A sentence for each thing that was asked for and could not be done.
        our_checks: What the commit's checks gave on the rival's code, where they could run there.
        their_checks: The same for the rival's checks on the commit's code.
    """

    ours: tuple[Measurement, ...] = ()
    theirs: tuple[Measurement, ...] = ()
    speeds: tuple[Speed, ...] = ()
    problems: tuple[str, ...] = ()
    our_checks: tuple[Measurement, ...] = ()
    their_checks: tuple[Measurement, ...] = ()

    def __add__(self, other: Answer) -> Answer:
        return Answer(**{name: own + getattr(other, name) for name, own in vars(self).items()})
