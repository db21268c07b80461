from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of outside reference data, which lies beside the checkout when it is present at all."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the outside reference data are absent")
    return folder


@pytest.fixture
def headless():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")
