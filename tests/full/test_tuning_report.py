from benchmarks.tuning import tuning


def test_a_tuned_training_step_agrees_with_the_plain_one_and_gets_a_row():
    section = tuning(rounds=1, seconds=0, names=["mlp-small"])
    assert not section.faulty
    [(name, *_, gain)] = section.rows
    assert name == "mlp-small"
    assert float(gain.split()[0]) > 0
