import pytest

from support.browsing import Site, Witness, chromium


@pytest.fixture(scope="module")
def window():
    with chromium() as page:
        yield page


@pytest.fixture
def page(window, site):
    """One window serves all, since each new one costs seconds. Each site has its own port."""
    window.set_viewport_size({"width": 1000, "height": 500})
    yield window
    window.goto("about:blank")
    window.unroute_all(behavior="ignoreErrors")
    window.context.clear_cookies()


@pytest.fixture
def seen(page):
    return Witness(page)


@pytest.fixture
def site(api):
    with Site(api.app) as serving:
        yield serving
