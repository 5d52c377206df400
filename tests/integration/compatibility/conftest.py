import contextlib
import os

import pytest

from .release import Release, ReleaseUnavailableError, extract_release


@pytest.fixture(scope="session")
def release_root(tmp_path_factory):
    """The source tree of the release."""
    directory = tmp_path_factory.mktemp("release")
    try:
        extract_release(directory)
    except ReleaseUnavailableError as error:
        message = f"the compatibility tests need a clone with the full git history ({error})"
        if os.environ.get("CI"):
            pytest.fail(message)
        pytest.skip(message)
    return directory


@pytest.fixture(scope="module")
def release(release_root):
    with contextlib.closing(Release(release_root)) as runner:
        yield runner
