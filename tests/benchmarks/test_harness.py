import json
import subprocess
import sys

from benchmarks.sizes import SMOKE


def test_the_benchmark_counts_every_job_that_it_drains(tmp_path, pytestconfig):
    results = tmp_path / "results.json"
    arguments = ["--preset", "smoke", "-s", "pgsquehub", "-w", "retries", "--set", "drain_seconds", "60"]

    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", *arguments, "--results", results],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    (figures,) = json.loads(results.read_text())["workloads"]["retries"]["pgsquehub"]["rounds"]
    assert figures["jobs"] == SMOKE.jobs
    assert "Drain, 10% failing once" in done.stdout
