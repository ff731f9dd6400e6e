"""A short set of the drawn ways of saving and ending that `make bench` runs in full."""

import pytest
from harness import BINARY, ROOT
from save_simulation import simulate
from save_trials import play_all

# In these rare draws, it turns out only later whether a bare number counts saves or shards.
BARE_NUMBERS = [1001175, 1016690, 1055328, 2016167, 4070145, 4196054, 4247497, 4647520]


def test_no_simulated_draw_breaks_a_restore_or_loses_a_save():
    trials = list(simulate(ROOT / "build/asan/simulate_saves", [*range(1, 1501), *BARE_NUMBERS]))
    assert [
        (draw.seed, verdict) for draw, verdict in trials if verdict.broken or verdict.lost
    ] == []
    assert sum(verdict.restored > 0 for _, verdict in trials) > len(trials) / 2


@pytest.mark.full
@pytest.mark.alone
def test_no_draw_on_real_processes_does(minio):
    results = play_all([("spotter", seed) for seed in range(1, 25)], minio, BINARY, 12)
    assert [(result.draw.seed, result.verdict) for result in results if result.failed] == []
    assert sum(result.verdict.restored > 0 for result in results) > len(results) / 2
