import pytest

import lossyloop


@pytest.mark.parametrize("run_id", ["a/b", "#", "+", "", "$SYS", "x" * 41])
def test_run_id_outside_one_topic_level_is_refused(run_id):
    with pytest.raises(lossyloop.BadInput, match="invalid run id"):
        lossyloop.run(run_id=run_id)
