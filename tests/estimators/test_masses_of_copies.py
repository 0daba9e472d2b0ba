"""Every rule gives the same through the index of distinct rows as by the plain definitions."""

import pytest
from oracle import RULES
from scenarios import check_neighbors, check_verdicts, draw

from nearkin.search import planner


@pytest.mark.parametrize("ties", ["share", "first"])
@pytest.mark.parametrize("rule", RULES)
def test_small_tables_that_are_indexed_as_large_ones(rule, ties, monkeypatch):
    monkeypatch.setattr(planner, "_SMALL", 1)
    monkeypatch.setattr(planner, "has_masses_of_copies", lambda *_: True)
    for seed, values in enumerate(["binary", "integers", "mostly zero", "copies"] * 2):
        metric = "cosine" if seed % 3 == 2 else "euclidean"
        seed += 8 * RULES.index(rule)
        scenario = draw(seed, rule, metric, ties, rows=(30, 60), width=(1, 4), values=values)
        model = scenario.model()
        check_verdicts(scenario, model)
        check_neighbors(scenario, model)
