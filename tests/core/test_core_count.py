"""The cores that cgroups and Slurm leave a process."""

import pytest

from simlab.core import threads


@pytest.mark.parametrize(
    ("cgroup_files", "expected_limits"),
    [
        ({"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, [3]),
        ({"cpu.max": "50000 100000"}, [1]),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, [2]),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_cgroup_quota_is_detected(tmp_path, cgroup_files, expected_limits):
    files = {f"sys/fs/cgroup/{name}": text for name, text in cgroup_files.items()}
    files["proc/self/cgroup"] = "1:cpu:/\n0::/a/b"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert threads._read_cgroup_core_limits(tmp_path) == expected_limits


def test_slurm_allocation_limits_usable_cores(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert threads.count_usable_cores() == 1
