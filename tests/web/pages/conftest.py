import pytest

from support.browser import PHONE, watched_page


@pytest.fixture
def phone(browser):
    with watched_page(browser, **PHONE) as page:
        yield page
