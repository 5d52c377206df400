import pytest

import lossyloop
import node_core


def test_node_core_version_equals_package_version():
    assert node_core.__version__ == lossyloop.__version__


def test_run_nodes_of_another_version_are_refused(broker, monkeypatch):
    monkeypatch.setattr("node_core.runtime.participant.__version__", "99.0")  # only the recorder's process
    with pytest.raises(lossyloop.BadInput, match="different copy of lossyloop"):
        lossyloop.run(broker=broker.url)
