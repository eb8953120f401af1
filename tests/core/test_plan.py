import functools

import numpy as np
import pytest

from simlab.core.plan import Block, Plan, run_locally
from simlab.core.threads import call_with_core_limit, get_core_limit


def build_arrays(value):
    return {"value": np.array([value])}


def list_values(slots):
    return [slot["value"].item() for slot in slots]


@pytest.mark.parametrize("core_count", [1, 3])
def test_blocks_are_summed_by_slot_and_combined_in_slot_order(core_count):
    def get_block(index):
        return Block(2 - index % 3, functools.partial(build_arrays, index))

    plan = Plan(100, get_block, list_values, estimated_seconds=0)
    expected = [sum(range(first, 100, 3)) for first in (2, 1, 0)]
    assert call_with_core_limit(core_count, run_locally, plan) == expected


def test_a_plan_without_blocks_is_still_combined():
    assert run_locally(Plan.from_tasks([], list_values, estimated_seconds=0)) == []


def test_a_failing_block_stops_the_run_early():
    started = []

    def run_task(index):
        started.append(index)
        return build_arrays(1 // index)

    tasks = [functools.partial(run_task, index) for index in range(1000)]
    with pytest.raises(ZeroDivisionError):
        call_with_core_limit(2, run_locally, Plan.from_tasks(tasks, list_values, 0))
    assert len(started) < 100


@pytest.mark.parametrize(("block_count", "cores_per_block"), [(1, 4), (2, 2), (9, 1)])
def test_blocks_divide_the_cores_between_them(block_count, cores_per_block):
    tasks = [lambda: build_arrays(get_core_limit())] * block_count
    limits = call_with_core_limit(4, run_locally, Plan.from_tasks(tasks, list_values, 0))
    assert limits == [cores_per_block] * block_count
