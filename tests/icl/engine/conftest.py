import pytest

from claimsift.icl.engine import kernels


def pytest_runtest_setup(item):
    if item.get_closest_marker("int8") and not kernels.is_int8_available():
        pytest.skip("int8 requires an x86 CPU")
