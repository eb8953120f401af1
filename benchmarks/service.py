"""Time the service through HTTP: its startup, a small job, and its latency under load."""

import contextlib
import itertools
import os
import random
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.server_process import ServerProcess, wait_until
from benchmarks.timing import time_call

QUEUED_JOB_COUNT = 200
CLIENT_COUNT = 4
ROUND_COUNT = 100
SMALL_JOB = {"kind": "intervals", "n": 60, "k": 8, "replicates": 10**4}
LONG_JOB = {"kind": "intervals", "n": 600, "k": 64, "replicates": 10**9}


def time_small_jobs(server: ServerProcess) -> None:
    def run_job() -> None:
        assert server.wait_for_job(server.submit_job(SMALL_JOB))["state"] == "done"

    cold, *warm = (time_call(run_job) for _ in range(6))
    print("A small job, from its submission until its result, table and report are stored:")
    print(f"  {cold:.2f} s with no kernel compiled, then {np.median(warm):.2f} s")


def measure_latency_under_load(server: ServerProcess) -> None:
    running_id = server.submit_job(LONG_JOB)
    wait_until(lambda: server.get_job_status(running_id)["blocks_done"])
    queued_ids = [server.submit_job(SMALL_JOB | {"seed": seed}) for seed in range(QUEUED_JOB_COUNT)]
    latencies_ms: dict[str, list[float]] = defaultdict(list)

    def time_request(label: str, method: str, path: str, **request: object) -> dict:
        time.sleep(random.uniform(0, 0.05))
        start = time.perf_counter()
        response = server.client.request(method, path, **request).raise_for_status()
        latencies_ms[label].append(1000 * (time.perf_counter() - start))
        return response.json()

    def run_client(_: int) -> None:
        for _ in range(ROUND_COUNT):
            time_request("get the running job", "GET", f"jobs/{running_id}")
            time_request("get a queued job", "GET", f"jobs/{random.choice(queued_ids)}")
            listing = time_request("list the queue", "GET", "jobs?state=queued&state=running")
            assert listing["counts"]["running"] == 1
            assert len(listing["jobs"]) > QUEUED_JOB_COUNT
            submitted = time_request("submit", "POST", "jobs", json=SMALL_JOB)
            time_request("cancel", "POST", f"jobs/{submitted['id']}/cancel")

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        list(pool.map(run_client, range(CLIENT_COUNT)))
    latencies_ms["all"] = list(itertools.chain.from_iterable(latencies_ms.values()))
    print(
        f"\n{CLIENT_COUNT} clients at once, with {QUEUED_JOB_COUNT} jobs queued and one running on "
        "all cores:"
    )
    print("| Request | Count | Median, ms | 99th percentile, ms |\n|---|---|---|---|")
    for label, latencies in latencies_ms.items():
        median, tail = np.quantile(latencies, [0.5, 0.99])
        print(f"| {label} | {len(latencies)} | {median:.1f} | {tail:.1f} |")


def main(directory: Path) -> None:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(directory / "kernels")
    start = time.perf_counter()
    with contextlib.closing(ServerProcess(directory)) as server:
        print(f"The server is ready after {time.perf_counter() - start:.1f} s.")
        time_small_jobs(server)
        measure_latency_under_load(server)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
