"""What the server's pages and a report's own page share. All that fills a template is escaped."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ulpwatch.output.findings import dismissal
from ulpwatch.output.text import duration, number
from ulpwatch_service.facts import is_a_detail
from ulpwatch_service.outcomes import MARKS, WEAKENED
from ulpwatch_web import formats


def make_environment() -> Environment:
    """It has all that the templates of a result need."""
    environment = Environment(
        loader=PackageLoader("ulpwatch_web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(MARKS=MARKS, WEAKENED=WEAKENED, dismissal=dismissal)
    environment.filters.update(number=number, duration=duration, size=formats.size)
    environment.filters.update(breakable=_breakable, brief=formats.brief)
    environment.tests.update(a_detail=is_a_detail)
    return environment


def _breakable(text: str) -> Markup:
    """Lets a case's long name wrap before and between its parameters."""
    return Markup("<wbr>").join(re.split(r"(?<=,)|(?<=::)|(?=\[)", text))
