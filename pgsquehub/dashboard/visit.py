"""One request from someone who was let in: the store it is about, and the ways to answer it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from pgsquehub.client.core import BaseQueue
from pgsquehub.client.handles import composition_id_of
from pgsquehub.contract.operations import Operation
from pgsquehub.dashboard.cookies import root_of
from pgsquehub.dashboard.history import total
from pgsquehub.dashboard.outcomes import describe
from pgsquehub.dashboard.rendering import notice, render
from pgsquehub.dashboard.sampling import Sampler
from pgsquehub.errors import ConfigurationError, StoreUnavailable
from pgsquehub.jobs.arguments import integer_of, name_of

T = TypeVar("T")
Handler = Callable[["Visit"], Awaitable[Response]]

_NO_STORE = "The dashboard shows PostgreSQL and Redis connections. The sync connection keeps no jobs."
_READ_SECONDS = 4
_MAX_PAGE = 1_000_000


class NotFound(Exception):
    pass


class Visit:
    sampler: Sampler
    queue_name: str | None  # the queue that a list is narrowed to
    page: int

    def __init__(self, request: Request, queue: BaseQueue, read_only: bool) -> None:
        self.request = request
        self.queue = queue
        self.read_only = read_only
        self.is_signed_in = "pgsquehub.signed_in" in request.scope
        self.values: dict[str, str] = {**request.query_params, **request.scope["pgsquehub.form"]}
        self.connections: list[str] = []  # empty until one is chosen

    def begin(self, samplers: Mapping[str, Sampler]) -> None:
        """Check what every page and action takes, before anything is read or changed."""
        self._choose_store(samplers)
        name, page = self.values.get("queue"), self.values.get("page", "1").strip()[:20]
        self.queue_name = name_of(name, "queue") if name else None
        self.page = integer_of(int(page) if page.isdecimal() else page, "page", high=_MAX_PAGE)

    def _choose_store(self, samplers: Mapping[str, Sampler]) -> None:
        connections, name = self.queue.connections, self.values.get("connection") or None
        chosen = connections.served(name)[0].name
        if chosen not in samplers:
            if name or not samplers:
                raise ConfigurationError(_NO_STORE)
            chosen = next(iter(samplers))
        means_one_store = self.request.path_params or self.request.method == "POST"
        if means_one_store and len(samplers) > 1 and (name is None or connections.is_auto(name)):
            raise ConfigurationError(f"Name the connection: {' or '.join(samplers)}.")
        self.sampler, self.connections = samplers[chosen], list(samplers)

    @property
    def connection(self) -> str:
        return self.sampler.store.name

    @property
    def job_id(self) -> int:
        given: str = self.request.path_params["id"]
        if not (given.isdecimal() and len(given) < 20 and int(given) < 2**63):
            raise NotFound("That is not the id of a job.")
        return int(given)

    @property
    def composition_id(self) -> str:
        if known := composition_id_of(self.request.path_params["id"]):
            return known
        raise NotFound("That is not the id of a composition.")

    async def read(self, operation: Operation[T]) -> T:
        try:
            async with asyncio.timeout(_READ_SECONDS):
                return await self.sampler.store.executor.arun(operation)
        except TimeoutError:
            raise StoreUnavailable(f"{self.connection} gave no answer in {_READ_SECONDS} s.") from None

    def url(self, path: str = "", **query: object) -> str:
        if len(self.connections) > 1:
            query = {"connection": self.connection} | query
        text = urlencode({k: v for k, v in query.items() if v is not None and (k, v) != ("page", 1)})
        return f"{root_of(self.request)}{path}{text and '?'}{text}"

    def show(self, template: str, **values: Any) -> Response:
        return render(self.request, template, **self._frame(), **values)

    def notice(self, status: int, title: str, text: str) -> Response:
        is_retried = status == 503 and self.request.method == "GET"
        return notice(self.request, status, title, text, live=is_retried, **self._frame())

    def redirect(self, path: str, **query: object) -> Response:
        return RedirectResponse(self.url(path, **query), 303)

    def _frame(self) -> dict[str, Any]:
        if not self.connections:
            return {}
        return {
            "visit": self,
            "url": self.url,
            "sampler": self.sampler,
            "now": self.sampler.now,
            "overall": total(self.sampler.queues.values()),
            "outcome": describe(self.values.get("done"), self.values.get("n")),
        }
