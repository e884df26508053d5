import os
from unittest.mock import patch

import pytest


@pytest.fixture(autouse=True)
def torch_may_set_variables():
    """It sets some of its own as its parts are first imported."""
    with patch.dict(os.environ):
        yield
