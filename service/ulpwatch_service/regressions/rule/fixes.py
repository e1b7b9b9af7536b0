"""Whether what got worse is right again, or nothing checks for it any longer.

The workers of a pool may differ, and a fault may show on only some of them. So a result that is
right proves a fix only for the workers with its base.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from sqlalchemy.orm import Session

from ulpwatch.report import Key
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Environment
from ulpwatch_service.regressions.rule.allowance import Allowance
from ulpwatch_service.regressions.rule.line import Line
from ulpwatch_service.regressions.rule.mended import Reader
from ulpwatch_service.regressions.rule.order import Evidence
from ulpwatch_service.regressions.rule.ranges import Worsening, builds_after, comes_after
from ulpwatch_service.runs.environments import is_same_hardware


class Fate(NamedTuple):
    """What has become of a regression.

    Attributes:
        fixed_at: The job that shows it to be fixed.
        removed_at: The job that lacks all of its results.
        undecided_on: The bases on which it last showed, though the newest commit is right.
    """

    fixed_at: Evidence | None = None
    removed_at: Evidence | None = None
    undecided_on: frozenset[str] = frozenset()


#: Fates that were worked out with no lock, by all that they follow from.
KnownFates = dict[Hashable, Fate]


class Fixes:
    """Looks for fixes along one line.

    A result that was mended is either still right at the newest commit, or got worse again from a
    job at which it was right. So no other job needs to be read.
    """

    def __init__(self, session: Session, line: Line, found: Sequence[Worsening]) -> None:
        self._session, self._line, self._found = session, line, found
        self._reader, self._newest = Reader(session, line), line.newest
        self._by_base: dict[str, list[Evidence]] = defaultdict(list)
        self._beyond: list[Evidence] = []
        for job in sorted(link.job for link in line.links.values()):
            if job.complete:
                self._by_base[job.worker_base].append(job)
            elif job.environment and self._newest and job > self._newest:
                # If the tip does not build, a bisection may have run later commits than the newest.
                self._beyond.append(job)
        self._in_use = line.live | ({self._newest.worker_base} if self._newest else set())
        self._of_key: dict[Key, list[Worsening]] = defaultdict(list)
        for one in found:
            self._of_key[one.key].append(one)

    def prepare(self, groups: Iterable[Sequence[Worsening]]) -> None:
        """Reads what it takes to see that these regressions are still there, as most will be."""
        self._fetch(group[0] for group in groups if group[0].member)

    def fate_within(
        self, group: Sequence[Worsening], allowance: Allowance, known: KnownFates
    ) -> Fate | None:
        """None means that it has been put off, and will then be among the `known`."""
        line, first = self._line, group[0]
        if len(group) == 1 or self._shows_still(first):
            return self.fate_of(group[:1])
        key = (tuple(one[:4] for one in group), tuple(line.links), line.live)
        with_no_lock = partial(self._work_out, group, key, known)
        if key in known or not allowance.covers(len(group), with_no_lock):
            return known.get(key)
        return self.fate_of(group)

    def fate_of(self, group: Sequence[Worsening]) -> Fate:
        """That of one regression's worsenings."""
        newest = self._newest
        if group[0].kind == "build":
            return self._fate_of_build(group[0])
        if newest is None:
            return Fate()
        self._fetch(group)
        proofs, is_gone = [], True
        for one in group:
            proof, wrong_on = self._proof(one)
            if proof:
                proofs.append(proof)
            elif not comes_after(newest, one) or self._reader.has(newest, one):
                is_right = newest.worker_base not in wrong_on
                return Fate(undecided_on=wrong_on if is_right else frozenset())
            elif self._reader.mended_at(newest, one) is False:  # Only its check is gone.
                is_gone = False
        if not proofs:
            return Fate(removed_at=newest)
        return Fate(max(proofs)) if is_gone else Fate()

    def _fate_of_build(self, broken: Worsening) -> Fate:
        if proof := builds_after(self._line, broken):
            return Fate(proof)
        builds_elsewhere = self._newest and comes_after(self._newest, broken)
        return Fate(undecided_on=frozenset([broken.bad.worker_base] if builds_elsewhere else []))

    def _work_out(
        self, group: Sequence[Worsening], key: Hashable, known: KnownFates, database: Database
    ) -> None:
        with database.read() as session:
            known[key] = Fixes(session, self._line, self._found).fate_of(group)

    def _shows_still(self, one: Worsening) -> bool:
        """One such member decides a regression's fate, however many others it has."""
        newest = self._newest
        is_checked = not (newest and comes_after(newest, one)) or self._reader.has(newest, one)
        return is_checked and self._proof(one)[0] is None

    def _proof(self, one: Worsening) -> tuple[Evidence | None, frozenset[str]]:
        """The job that shows it to be mended, or else the bases in use that may still have it."""
        right = [job for job in self._candidates(one) if self._reader.mended_at(job, one)]
        unproven = self._in_use - {job.worker_base for job in right}
        wrong_on = frozenset(base for base in unproven if self._has_shown(base, one))
        proofs = (job for job in right if self._can_prove(job, one))
        return None if wrong_on else next(proofs, None), wrong_on

    def _candidates(self, one: Worsening) -> list[Evidence]:
        bases = dict.fromkeys([one.bad.worker_base, *sorted(self._in_use)])
        tips = (self._by_base[base][-1] for base in bases if self._by_base[base])
        goods = (other.good for other in self._of_key[one.key])
        return [job for job in (*goods, *tips, *self._beyond) if comes_after(job, one)]

    def _can_prove(self, job: Evidence, one: Worsening) -> bool:
        """An upgrade may mend a fault, but other hardware may only hide it."""
        if self._has_shown(job.worker_base, one):
            return True
        ends = (self._session.get(Environment, at.environment or 0) for at in (job, one.bad))
        return is_same_hardware(*ends)

    def _has_shown(self, base: str, one: Worsening) -> bool:
        if base == one.bad.worker_base:
            return True
        first = self._first_since(base, one)
        again = (other.bad.depth for other in self._of_key[one.key])
        if first is None or any(one.bad.depth < depth <= first.depth for depth in again):
            return False
        return self._reader.mended_at(first, one) is False

    def _first_since(self, base: str, one: Worsening) -> Evidence | None:
        return next((job for job in self._by_base[base] if job.depth >= one.bad.depth), None)

    def _fetch(self, worsenings: Iterable[Worsening]) -> None:
        wanted = []
        for one in worsenings:
            firsts = filter(None, (self._first_since(base, one) for base in self._in_use))
            wanted += [(job, one) for job in (one.good, one.bad, *firsts, *self._candidates(one))]
        self._reader.fetch(wanted)
