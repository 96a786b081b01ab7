import os

import pytest

from tinyllm.common import machine, memory
from tinyllm.common.memory import MB, Budget
from tinyllm.parallel import thread_count

# A job inside a slice, as systemd and Slurm nest them. The tighter limits are the slice's.
VERSION_2 = {
    "cgroup": "0::/slice/job\n",
    "fs/slice/memory.max": f"{900 * MB}\n",
    "fs/slice/cpu.max": "250000 100000\n",
    "fs/slice/job/memory.max": "max\n",
    "fs/slice/job/cpu.max": "max 100000\n",
    "fs/other/memory.max": "1\n",
}
VERSION_1 = {
    "cgroup": "4:memory:/slice/job\n2:cpu,cpuacct:/slice/job\n1:name=systemd:/\n",
    "fs/memory/slice/memory.limit_in_bytes": f"{900 * MB}\n",
    "fs/memory/slice/job/memory.limit_in_bytes": f"{2**62}\n",
    "fs/cpu/slice/cpu.cfs_quota_us": "250000\n",
    "fs/cpu/slice/cpu.cfs_period_us": "100000\n",
    "fs/cpu/slice/job/cpu.cfs_quota_us": "-1\n",
    "fs/cpu/slice/job/cpu.cfs_period_us": "100000\n",
}
# A container sees its own group as the root, but under the host's name for it.
CONTAINER = {
    "cgroup": "0::/docker/1234\n",
    "fs/memory.max": f"{900 * MB}\n",
    "fs/cpu.max": "300000 100000\n",
}


@pytest.fixture
def with_files(tmp_path, monkeypatch):
    def lay(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)

    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path / "fs")
    monkeypatch.setattr(machine, "cpu_quotas", machine.cpu_quotas.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    return lay


@pytest.mark.parametrize("files", [VERSION_2, VERSION_1, CONTAINER])
def test_the_budget_and_the_threads_respect_every_enclosing_group(files, with_files):
    with_files(files)
    assert (Budget.of(None, ".").total, thread_count()) == (450 * MB, 3)


def test_without_control_groups_the_machine_is_the_limit(with_files):
    assert (machine.memory() or 2**40) > 900 * MB
    assert thread_count() == 64


def test_sizes_as_text():
    assert [memory.size_text(x) for x in (MB, MB + 1, 10_000 * MB)] == ["1M", "2M", "10G"]
    assert [memory.parse_size(x) for x in ("1k", "1.5GiB", "2T")] == [1024, 1536 * MB, 2**41]


def test_a_limit_on_addresses_counts(with_files, monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(resource, "getrlimit", lambda _: (700 * MB, 800 * MB))
    assert machine.memory() == 700 * MB
    monkeypatch.setattr(resource, "getrlimit", lambda _: (-1, -1))
    assert machine.memory() == os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    monkeypatch.delattr(os, "sysconf")
    assert machine.memory() is None


def test_the_hungriest_job_of_a_plan_is_what_must_fit(monkeypatch):
    sizes = [0, MB]  # so each job takes 45M, and a megabyte for each of its bytes a gram
    monkeypatch.setattr(machine, "memory", lambda: 150 * MB)
    assert memory.costliest(["load", "tune", "export"]) == "tune"
    memory.require_memory("tune", sizes, budget=125 * MB)
    reason = r"about 125M to tune \(80 bytes each\), but `memory=` is 124M: raise that\."
    with pytest.raises(ValueError, match=reason):
        memory.require_memory("tune", sizes, budget=124 * MB)
    with pytest.raises(ValueError, match=r"155M to mix .* machine has 150M: use a larger one\."):
        memory.require_memory("mix", sizes)


def test_how_a_budget_is_divided(with_files):
    budget = Budget(256 * MB, ".")  # for two threads, which sort in a quarter of it
    assert (budget.threads, budget.sortable(5)) == (2, 32 * MB // 180)
    assert budget.shard_rows([1000, 5]) == 1 << 19
    free = 211 * MB - 1000 * 220
    assert budget.shard_rows([1000, *[5] * 9]) == free // 2 // 320
    assert budget.shard_rows([1000, 600_000_000]) == 600_000
    with pytest.raises(ValueError, match="the vocabulary must stay in memory"):
        budget.shard_rows([1_000_000, 5])
