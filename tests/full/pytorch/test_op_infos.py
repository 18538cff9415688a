"""A fixed part of `make test-torch`."""

import pytest

from tests.full.pytorch import op_infos

PARTS, STRIDE = 2, 8


@pytest.mark.parametrize("part", range(PARTS))
def test_a_sample_of_the_ops(part):
    names = sorted(op_infos.op_infos())[part * STRIDE :: PARTS * STRIDE]
    outcomes = {name: op_infos.outcome(name, most=3) for name in names}
    assert not {name: why for name, (verdict, why) in outcomes.items() if verdict == "wrong"}
    assert sum(verdict == "passed" for verdict, _ in outcomes.values()) >= 0.6 * len(names)


def test_a_wrong_rule_is_found(monkeypatch):
    from graphcore.formats.pytorch import importer

    rule = importer.RULES["cos"]
    monkeypatch.setattr(importer, "rule_for", lambda op: lambda ctx, x, *_: rule(ctx, x) * 1.001)
    assert op_infos.outcome("cos", "numpy")[0] == "wrong"


def test_a_sample_through_from_torch():
    names = sorted(op_infos.op_infos())[3 :: 2 * STRIDE]
    outcomes = {name: op_infos.outcome(name, "numpy", 2, op_infos.imported) for name in names}
    assert not {name: why for name, (verdict, why) in outcomes.items() if verdict == "wrong"}
    assert sum(verdict == "passed" for verdict, _ in outcomes.values()) >= 0.5 * len(names)
