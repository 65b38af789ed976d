"""The pytest fixtures. pytest loads this by its entry point."""

import pytest

from pgsquehub.testing.fakes import AsyncFakeQueue, FakeQueue


@pytest.fixture
def fake_queue() -> FakeQueue:
    """An empty `FakeQueue`."""
    return FakeQueue()


@pytest.fixture
def async_fake_queue() -> AsyncFakeQueue:
    """An empty `AsyncFakeQueue`."""
    return AsyncFakeQueue()
