import numpy as np
from example_devices import CONTROLLER_SCENARIO

import lossyloop


def test_asyncio_controller_after_broker_restart_equals_built_in_gain(broker, start_example):
    device = start_example("asyncio_controller", broker.url, "law")
    broker.kill()
    broker.start()
    result = lossyloop.run(CONTROLLER_SCENARIO, broker=broker.url, run_id="law")
    expected = lossyloop.simulate(
        CONTROLLER_SCENARIO, set={"controller": {"kind": "gain", "K": [-3.75, 1.25]}}
    )
    assert result.status == "completed" and device.poll() is None
    np.testing.assert_allclose(result.x, expected.x, rtol=1e-9, atol=1e-12)
