"""A service in the tests' own process, on loopback. Its jobs run in real processes."""

import contextlib
import dataclasses
import threading

import httpx
import uvicorn

from benchmarks.server_process import wait_until
from simlab.service.app import create_app
from simlab.service.lifecycle import open_service
from simlab.service.limits import ServiceLimits
from simlab.service.processes import start_fork_server
from simlab.service.server import create_listener

TOKEN = "the-token"
LIMITS = ServiceLimits(running=1, queued=20, upload=0.002, hours=50, memory=8)
SMALL_JOB = {"kind": "intervals", "n": 60, "k": 8}
LONG_JOB = {"kind": "intervals", "n": [*range(100, 160)], "k": [8, 64], "replicates": 2 * 10**6}
"""It runs for longer than any test."""
_SINGLE_THREAD_PROFILE = {"workers": 1}  # which avoids the startup of an embedded cluster


class ApiTestClient(httpx.Client):
    """An authorized client, with access to the service's internals."""

    def __init__(self, service, url):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        super().__init__(base_url=f"{url}api/", headers=headers, timeout=120, trust_env=False)
        self.service, self.root, self.url = service, service.root.path, url

    def submit_job(self, job, **query):
        response = self.post("jobs", json=job, params=query)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def get_job(self, job_id):
        return self.get(f"jobs/{job_id}").raise_for_status().json()

    def get_pid(self, job_id):
        return self.service.queue.get_job(job_id)["pid"]

    def wait_for_finish(self, job_id):
        return self._wait_for_any_field(job_id, "finished")

    def wait_for_success(self, job_id):
        job = self.wait_for_finish(job_id)
        assert job["state"] == "done", job["error"]
        return job

    def wait_for_first_block(self, job_id):
        job = self._wait_for_any_field(job_id, "blocks_done", "finished")
        assert job["state"] == "running", job["error"]

    def _wait_for_any_field(self, job_id, *fields):
        def poll_job():
            job = self.get_job(job_id)
            return job if any(job[field] for field in fields) else None

        return wait_until(poll_job)


@contextlib.contextmanager
def start_service(directory, profile=_SINGLE_THREAD_PROFILE, **limit_overrides):
    """Yield a client of a new service. With `running=0`, all jobs stay queued."""
    # Each forked process imports the main program, which is pytest, unless the fork server has.
    start_fork_server("pytest")
    limits = dataclasses.replace(LIMITS, **limit_overrides)
    with (
        open_service(directory, TOKEN, limits, profile) as service,
        create_listener("127.0.0.1", 0) as listener,
    ):
        server = uvicorn.Server(uvicorn.Config(create_app(service), log_config=None))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with ApiTestClient(service, f"http://127.0.0.1:{listener.getsockname()[1]}/") as api:
                yield api
        finally:
            server.should_exit = True
            thread.join()


def assert_error_response(response, status, message_part):
    assert response.status_code == status, response.text
    assert message_part in response.json()["detail"]
