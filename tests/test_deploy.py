"""The files in deploy/, checked by their own tools and parsed by simlab."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import numpy as np
import pytest
import typer
import xarray as xr
import yaml

import simlab
from benchmarks.server_process import wait_until
from simlab.cli.commands import app
from simlab.jobs import load_job, load_profile
from tests.support.paths import PROJECT_ROOT
from tests.support.processes import SIMLAB_COMMAND, find_free_port, spawn_process

DEPLOY_DIRECTORY = PROJECT_ROOT / "deploy"
VENV_BIN = Path(sys.executable).parent
MANIFESTS = sorted((DEPLOY_DIRECTORY / "kubernetes").rglob("*.yaml"))
KUBERNETES_RESOURCES = [
    resource for path in MANIFESTS for resource in yaml.safe_load_all(path.read_text())
]
COMPOSE = yaml.safe_load((DEPLOY_DIRECTORY / "compose.yaml").read_text())
SYSTEMD_UNIT = (DEPLOY_DIRECTORY / "systemd/simlab.service").read_text()


def run_tool(program, *arguments, **options):
    if not (path := shutil.which(program, path=f"{VENV_BIN}{os.pathsep}{os.environ['PATH']}")):
        pytest.skip(f"{program} is not installed")
    process = subprocess.run([path, *arguments], capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr


def iter_pod_specs():
    for resource in KUBERNETES_RESOURCES:
        spec = resource.get("spec", {})
        if "jobTemplate" in spec:  # a CronJob
            spec = spec["jobTemplate"]["spec"]
        if template := spec.get("template"):
            yield template["spec"]


def test_dockerfile_is_valid_and_installs_all_extras():
    run_tool("hadolint", DEPLOY_DIRECTORY / "Dockerfile")
    project = tomllib.loads((DEPLOY_DIRECTORY.parent / "pyproject.toml").read_text())["project"]
    extras = ",".join(re.findall(r"/src\[(.*)\]", (DEPLOY_DIRECTORY / "Dockerfile").read_text()))
    assert set(extras.split(",")) == set(project["optional-dependencies"]) - {"dev", "cuda12"}


def test_cuda_lock_pins_nvidia_wheels_and_agrees_with_the_main_lock():
    cuda_pins, main_pins = (
        dict(re.findall(r"^(\S+)==(\S+)", path.read_text(), re.MULTILINE))
        for path in (DEPLOY_DIRECTORY / "cuda.lock", PROJECT_ROOT / "requirements.lock")
    )
    assert any(name.startswith("nvidia-cudnn") for name in cuda_pins)
    assert cuda_pins | main_pins == main_pins | cuda_pins


def test_compose_file_is_valid():
    environment = os.environ | {"SIMLAB_TOKEN": "any"}
    run_tool(
        "docker-compose", "--file", DEPLOY_DIRECTORY / "compose.yaml", "config", env=environment
    )


def test_kubernetes_manifests_are_valid():
    run_tool("kubernetes-validate", "--strict", *MANIFESTS)
    for pod in iter_pod_specs():
        (container,) = pod["containers"]
        assert container["image"].startswith(f"simlab:{simlab.__version__}")
        mounted = {mount["name"] for mount in container["volumeMounts"]}
        assert mounted == {volume["name"] for volume in pod["volumes"]}


def test_systemd_unit_is_valid(tmp_path):
    (tmp_path / "simlab.service").write_text(SYSTEMD_UNIT.replace("/opt/simlab/bin", str(VENV_BIN)))
    run_tool("systemd-analyze", "verify", "--recursive-errors=no", tmp_path / "simlab.service")


def test_batch_script_is_valid():
    run_tool("shellcheck", DEPLOY_DIRECTORY / "slurm/job.sbatch")


def test_simlab_accepts_every_command_profile_and_job():
    containers = [pod["containers"][0] for pod in iter_pod_specs()]
    command_lines = [container["args"] for container in containers if "command" not in container]
    services = COMPOSE["services"].values()
    command_lines += [service["command"] for service in services if "entrypoint" not in service]
    command_lines += [shlex.split(re.search("ExecStart=(.*)", SYSTEMD_UNIT)[1])[1:]]
    assert len(command_lines) == 9
    for name, *arguments in command_lines:
        typer.main.get_command(app).commands[name].make_context(name, arguments)
    files = {
        name: text
        for resource in KUBERNETES_RESOURCES
        for name, text in resource.get("data", {}).items()
    }
    for text in (files["profile.toml"], COMPOSE["configs"]["profile"]["content"]):
        assert load_profile(tomllib.loads(text)).tls_cert
    assert load_job(tomllib.loads(files["nightly.toml"])).out.startswith("s3://")


@pytest.mark.slow
def test_compose_commands_run_a_job_on_loopback(tmp_path):
    port, scheduler_port = find_free_port(), find_free_port()

    def rewrite_for_loopback(text):
        text = text.replace("8786", str(scheduler_port)).replace("//scheduler", "//127.0.0.1")
        return re.sub(r"/(keys|data|etc/simlab)\b", rf"{tmp_path}/\1", text)

    for directory in ("keys", "data", "etc/simlab"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "etc/simlab/profile.toml").write_text(
        rewrite_for_loopback(COMPOSE["configs"]["profile"]["content"])
    )
    services = COMPOSE["services"]
    run_tool("sh", "-c", rewrite_for_loopback(services["key"]["command"][0]))
    np.save(tmp_path / "data/x.npy", np.random.default_rng(0).normal(size=(600, 3)))
    job = {"kind": "sweep", "files": "x.npy", "fs": 1, "epoch": 100, "null": "none"}
    replacements = {"scheduler": "127.0.0.1", "0.0.0.0": "127.0.0.1", "8000": str(port)}
    environment = os.environ | {"SIMLAB_TOKEN": "token"}
    with contextlib.ExitStack() as stack:
        for name in ("scheduler", "worker", "service"):
            command, *flags = services[name]["command"]
            flags = [replacements.get(flag) or rewrite_for_loopback(flag) for flag in flags]
            process = stack.enter_context(
                spawn_process(*SIMLAB_COMMAND, command, *flags, env=environment)
            )
        stack.callback(process.wait)
        stack.callback(process.terminate)
        headers, transport = {"Authorization": "Bearer token"}, httpx.HTTPTransport(retries=8)
        api = httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=headers, transport=transport
        )
        api.timeout = 120
        api.get("/healthz").raise_for_status()
        response = api.post("/api/jobs", json=job)
        assert response.is_success, response.text
        url = f"/api/jobs/{response.json()['id']}"
        wait_until(lambda: api.get(url).json()["state"] not in ("queued", "running"))
        finished_job = api.get(url).json()
    assert (finished_job["state"], finished_job["place"]) == ("done", "the Dask cluster"), (
        finished_job
    )
    local = simlab.run(job | {"files": tmp_path / "data/x.npy"})
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "data" / finished_job["out"]).load(), local)
