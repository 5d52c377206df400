from node_core.runtime.sequence_validator import SequenceValidator

PERIOD = 1000.0  # so long that the duration of the test is negligible


def test_accept_step_without_last_step_accepts_any_first_number():
    assert SequenceValidator(PERIOD).accept_step(10**9)


def test_accept_step_outliers_are_rejected_and_do_not_block_later_steps():
    validator = SequenceValidator(PERIOD, last_step=4)
    assert [k for k in (5, 5, 3, 10**6, 6, 8, 11, 9) if validator.accept_step(k)] == [5, 6, 8, 9]


def test_accept_step_after_a_pause_accepts_a_proportional_gap():
    validator = SequenceValidator(PERIOD, last_step=0)
    validator.last_time -= 100 * PERIOD
    assert not validator.accept_step(300)
    assert validator.accept_step(100)
