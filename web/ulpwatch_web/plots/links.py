"""Which histories a page shows. Each plot's figure is fetched by itself, after the page."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import urlencode

from ulpwatch.names import is_test
from ulpwatch_service.results.metric import WHOLE_CHECK, Metric
from ulpwatch_web.formats import FIGURE_FORMATS

#: Of each kind, on a page that is not a history's own.
OVERVIEW_PLOTS = 4


@dataclass(frozen=True)
class Plot:
    """A plot on a page, which gives the addresses of its data and its downloads.

    Attributes:
        view: More of the history's parameters, such as its `run` and its `pool`.
    """

    project: str
    metric: Metric
    view: Mapping[str, object] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return self.metric.case or self.metric.check

    @property
    def is_of_tests(self) -> bool:
        return is_test(self.metric.check)

    @property
    def caption(self) -> str:
        _, case, figure, part = self.metric
        name = FIGURE_FORMATS[figure].name
        if case == WHOLE_CHECK:
            kind = "test" if self.is_of_tests else "case"
            if figure == "error":
                return f"Worst error among its {kind}s"
            return f"{name} of its worst {kind}"
        if figure == "input":
            return f"{name}, with {part}"
        if figure in ("error", "bias"):
            return f"{name} of {part}" if part else name
        return f"{name}, {part}" if part else name

    @property
    def page(self) -> str:
        """That of the whole case."""
        return f"/projects/{self.project}/history?{self._query(figure=None, part=None)}"

    @property
    def own_page(self) -> str:
        """That of its figure alone, on which it comes first."""
        return f"/projects/{self.project}/history?{self._query()}"

    @property
    def source(self) -> str:
        return f"/projects/{self.project}/plot?{self._query()}"

    def download(self, suffix: str) -> str:
        return f"/api/v1/projects/{self.project}/history{suffix}?{self._query(guides=None)}"

    def _query(self, **changes: None) -> str:
        query = {**self.metric._asdict(), **self.view, **changes}
        return "&".join(_parameter(name, str(value)) for name, value in query.items() if value)


@lru_cache(maxsize=256)
def _parameter(name: str, value: str) -> str:
    """A page of results has hundreds of addresses, which share most of their parameters."""
    return urlencode({name: value})
