"""What a new user gets: the README's first screen, and the wheel."""

import os
import re
import subprocess
import sys
import tomllib
import urllib.request
import zipfile
from pathlib import Path

from tests.support.basics import ROOT, free_port, is_listening, until
from tests.support.daemon import COMMAND, environment
from tests.support.servers.mail_servers import needs


def test_the_readme_takes_a_newcomer_to_a_tagged_message(tmp_path):
    needs("curl")
    port, variables = free_port(), environment(HOME=tmp_path, XDG_DATA_HOME="")
    del variables["NBFILTER_CONFIG"]
    flags = "--listen", f"127.0.0.1:{port}", "--http", "127.0.0.1:0"
    # The system's config file, if this machine has one, must not steer the test.
    (tmp_path / "sitecustomize.py").write_text(
        "import nbfilter.settings.load as load\nload.SYSTEM_FILE = load.Path('/nowhere')\n"
    )
    variables["PYTHONPATH"] = str(tmp_path)
    with subprocess.Popen(
        [*COMMAND, "serve", *flags], env=variables, stderr=subprocess.PIPE
    ) as daemon:
        try:
            assert b"delivered to this Maildir" in daemon.stderr.readline()
            *_, steps = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "README.md").read_text())
            steps = steps.replace(".venv/bin/nbfilter", " ".join(COMMAND)).replace(
                "10025", str(port)
            )
            shown = subprocess.check_output(["bash", "-ec", steps], cwd=ROOT, env=variables)
        finally:
            daemon.terminate()
    promised = re.search(r"```\n(X-NBFilter:.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert shown.decode().replace("\r", "").endswith(promised[1])


def test_the_wheel_runs_outside_the_checkout_with_all_its_files(tmp_path, redis):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    options = {"cwd": tmp_path, "env": environment(PYTHONPATH=tmp_path / "site"), "text": True}
    where = [sys.executable, "-c", "import nbfilter; print(nbfilter.__file__)"]
    assert Path(subprocess.check_output(where, **options)).is_relative_to(tmp_path)
    listed = subprocess.check_output([*COMMAND, "config", "--sample", "list"], **options).split()
    files = [
        name for top in ("config", "systemd") for *_, names in os.walk(ROOT / top) for name in names
    ]
    assert sorted(listed) == sorted(files)
    assert subprocess.check_output([*COMMAND, "--version"], **options).startswith("nbfilter 1.")

    port = free_port()
    flags = "--listen", "127.0.0.1:0", "--http", f"127.0.0.1:{port}", "--redis", redis.url
    flags += "--data-dir", "data", "--next-hop", "maildir:mail"
    with subprocess.Popen([*COMMAND, "serve", *flags], **options) as daemon:
        try:
            until(lambda: is_listening(port))
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            pages = [
                opener.open(f"http://127.0.0.1:{port}/{p}").read()
                for p in ("", "style.css", "readyz")
            ]
        finally:
            daemon.terminate()
    assert (b"Log in" in pages[0], b".badge" in pages[1], b"ready" in pages[2]) == (
        True,
        True,
        True,
    )


def test_the_debian_package_has_the_projects_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert (ROOT / "debian/changelog").read_text().startswith(f"nbfilter ({version}) ")
