import pytest

import hipgraphs as hg
from tests.update.recorded import cases


@pytest.mark.parametrize(
    ("driver", "count"),
    [("cuda", 12_708), ("hip", 10_823), ("hip-6.3", 10_823), ("hip-6.4", 10_823), ("hip-7.2", 10_823)],
)
def test_the_checker_gives_every_recorded_verdict(driver, count):
    recorded = cases(driver.partition("-")[0])
    wrong = []
    for line, (old, new, answer) in enumerate(recorded, 1):
        verdict = hg.check_update(old, new, driver=driver)
        if (verdict.code, verdict.path, verdict.from_path) != answer:
            wrong.append((line, verdict, answer))
    assert (len(recorded), wrong[:5]) == (count, [])
