"""Bounding what one transaction unpacks, since every other writer on SQLite waits for it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ulpwatch_service.db.database import Database

#: Unpacking and comparing so many results takes about half a second.
RESULTS_AT_ONCE = 1000


@dataclass
class Allowance:
    """How many more results a transaction may unpack, and the work that was too large for it.

    Attributes:
        put_off: Each of these does one piece of that work, and holds no lock while it reads.
    """

    left: int = field(default_factory=lambda: RESULTS_AT_ONCE)
    put_off: list[Callable[[Database], None]] = field(default_factory=list)

    def covers(self, results: int, otherwise: Callable[[Database], None]) -> bool:
        if results > self.left:
            self.put_off.append(otherwise)
            return False
        self.left -= results
        return True
