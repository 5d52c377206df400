import contextlib

import pytest

from compose.engine import build_images, get_skip_reason
from compose.stack import Stack


@pytest.fixture(scope="session")
def images():
    if reason := get_skip_reason():
        pytest.skip(reason)
    with build_images() as name:
        yield name


@pytest.fixture
def create_stack(images, tmp_path_factory):
    with contextlib.ExitStack() as stacks:
        yield lambda **options: stacks.enter_context(
            Stack(images, tmp_path_factory.mktemp("clone"), **options)
        )
