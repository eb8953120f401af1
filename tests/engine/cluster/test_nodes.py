"""What embedded clusters leave behind in their process."""

import copy
import logging
from concurrent.futures import ThreadPoolExecutor

import dask
import distributed  # noqa: F401 (its import adds to the configuration)

from simlab.engine.runner import JobRunner
from tests.support.dice_job import DiceJob, assert_dice_totals, make_local_factory


def read_global_state():
    loggers = map(logging.getLogger, ("distributed", "distributed.scheduler", "distributed.worker"))
    handlers = [(handler, handler.level) for logger in loggers for handler in logger.handlers]
    return copy.deepcopy(dask.config.config), handlers


def test_overlapping_runs_restore_dask_configuration_and_logging():
    expected = read_global_state()
    runners = [JobRunner(DiceJob(estimated_seconds=60), make_local_factory(2)) for _ in range(3)]
    with ThreadPoolExecutor(len(runners)) as pool:
        for result in pool.map(JobRunner.run_in_memory, runners):
            assert_dice_totals(result)
    assert read_global_state() == expected
