"""The dependency cache survives interruption and several users at once."""

import runpy
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

PROVISION = Path(__file__).resolve().parents[2] / "cmake" / "provision.py"


@pytest.fixture
def cached(tmp_path, monkeypatch):
    monkeypatch.setenv("QFUSE_CACHE", str(tmp_path))
    return runpy.run_path(str(PROVISION))["cached"]


def test_other_contents_get_another_entry(cached):
    assert cached("tools", ["ninja 1"], Path.mkdir) != cached("tools", ["ninja 2"], Path.mkdir)


def test_an_interrupted_install_starts_over(cached):
    def interrupted(entry):
        (entry / "half").mkdir(parents=True)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("tools", ["ninja"], interrupted)

    assert not (cached("tools", ["ninja"], Path.mkdir) / "half").exists()


def test_simultaneous_users_share_one_install(cached):
    installs = []

    def slow(entry):
        entry.mkdir()
        time.sleep(0.1)
        installs.append(entry)

    with ThreadPoolExecutor(4) as pool:
        entries = set(pool.map(lambda _: cached("tools", ["ninja"], slow), range(4)))

    assert list(entries) == installs
