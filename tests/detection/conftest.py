import pytest

from tests.plain_traffic import Net


@pytest.fixture(params=[4, 6], ids=["ipv4", "ipv6"])
def net(request):
    return Net(request.param)
