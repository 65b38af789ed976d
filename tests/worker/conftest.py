from contextlib import ExitStack

import pytest

from tests.worker.rig import Rig


@pytest.fixture
def make_rig(request, tmp_path_factory):
    """`make_rig("database")` or `make_rig("redis")`, each on an empty store."""
    with ExitStack() as cleanup:

        def make(store):
            fixture = request.getfixturevalue
            if store == "redis":
                url = fixture("redis_server").url
            else:
                url = cleanup.enter_context(fixture("databases").fresh(fixture("template_url")))
            return cleanup.enter_context(Rig(tmp_path_factory.mktemp("rig"), url))

        yield make
