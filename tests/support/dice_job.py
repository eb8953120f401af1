"""A job without statistics, for tests of the engine. Workers import it from here."""

import functools
import time
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
lazy import xarray as xr

from simlab.core.plan import Block, Plan
from simlab.engine.local_executor import open_local_executor
from simlab.engine.runner import JobRunner

BLOCK_COUNT = 12
SLOT_COUNT = 2
INTERRUPTED_BLOCK = 7


def roll_dice(seed, index, failing_block=None, delay=0):
    time.sleep(delay)
    if index == failing_block:
        raise ZeroDivisionError
    return {"total": np.random.default_rng([seed, index]).integers(1000, size=3)}


@dataclass(frozen=True)
class DiceJob:
    """Blocks of random integers, which are summed in two slots."""

    seed: int | None = 1
    label: str = "a"
    checksums: dict = field(default_factory=dict)
    failing_block: int | None = None
    """The block that raises. With 0, a test shows that the job does not start from scratch."""
    estimated_seconds: float = 0
    block_delay: float = 0
    lineage: str | None = None
    method_version: int = 1

    def get_settings(self):
        return {"kind": "dice", "seed": self.seed, "label": self.label}

    def get_default_settings(self):
        return {}

    def compute_checksums(self):
        return self.checksums

    def get_path_keys(self):
        return set()

    def get_lineage(self):
        return self.lineage

    def build_extension_plan(self, seed, previous):
        return self.build_plan(seed)

    def build_plan(self, seed):
        def get_block(index):
            task = functools.partial(roll_dice, seed, index, self.failing_block, self.block_delay)
            return Block(index % SLOT_COUNT, task)

        def combine_slots(slots):
            return xr.Dataset({"total": (("slot", "die"), [slot["total"] for slot in slots])})

        input_paths = list(self.checksums)
        return Plan(BLOCK_COUNT, get_block, combine_slots, self.estimated_seconds, input_paths)


def assert_dice_totals(result, seed=1):
    expected = [
        sum(roll_dice(seed, index)["total"] for index in range(slot, BLOCK_COUNT, SLOT_COUNT))
        for slot in range(SLOT_COUNT)
    ]
    assert np.array_equal(result["total"], expected)


def make_local_factory(thread_count):
    return functools.partial(open_local_executor, thread_count=thread_count)


def run_job(job, store, **options):
    return JobRunner(job, **options).run_to_store(store)


def run_interrupted_job(job, store, **options):
    """Leave `store` with the checkpoints of the blocks before `INTERRUPTED_BLOCK`."""
    failing_job = replace(job, failing_block=INTERRUPTED_BLOCK)
    with pytest.raises(ZeroDivisionError):
        run_job(failing_job, store, executor_factory=make_local_factory(1), **options)
