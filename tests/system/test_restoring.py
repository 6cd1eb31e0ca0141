"""Users' reports after a move to a new data folder, with the real hook."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from nbfilter.admin.doctor.findings import Grade
from nbfilter.admin.doctor.reports import note_admitted, note_refused, reports
from nbfilter.settings.schema import Settings
from tests.support.basics import until
from tests.support.daemon import environment
from tests.support.messages import mail
from tests.support.servers.mail_servers import Hook, needs, shipped

LONG_AGO = (1e9, 1e9)


def test_doctor_sees_refused_reports_and_a_backup_brings_the_tokens_back(start, keep, tmp_path):
    def shell(script):
        path = f"{hook.folder}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        variables = environment(NBFILTER_CONFIG=daemon.config, PATH=path)
        done = subprocess.run(
            ["sh", "-ec", script], cwd=tmp_path, env=variables, capture_output=True, text=True
        )
        return done.returncode, done.stdout

    def doctor():
        return re.findall(r"(?m)^(\w+) +reports: (.*)", shell("nbfilter doctor")[1])

    needs("curl", "flock")
    daemon = start(token=None)
    hook, old_token = keep(Hook(daemon)), (daemon.data_dir / "token").read_text().strip()
    assert shell("nbfilter backup backups")[0] == 0

    daemon.stop()
    shutil.rmtree(daemon.data_dir)
    daemon.start()
    subprocess.run([hook.path, "spam", "you@example.org"], input=mail.message(), check=True)
    until(lambda: daemon.events("report_refused"))
    (grade, _), (_, refusal) = doctor()
    assert (grade, "a report from 127.0.0.1 was refused" in refusal) == ("FAIL", True)

    assert shell("nbfilter restore backups/*")[0] == 0
    daemon.stop()
    daemon.start()
    assert shell("nbfilter-report --flush")[0] == 0
    until(lambda: daemon.events("report") and not hook.kept())
    assert daemon.request("GET", "/v1/stats", token=old_token)[0] == 200
    assert [grade for grade, _ in doctor()] == ["OK"]


def test_each_sign_of_lost_reports_and_what_is_none(tmp_path, monkeypatch):
    def install_hook(url="127.0.0.1:8725"):
        places = {"127.0.0.1:8725": url, "/etc/nbfilter": tmp_path, "/var/spool/nbfilter": tmp_path}
        (tmp_path / "nbfilter-report").write_text(shipped("nbfilter-report", places))
        (tmp_path / "nbfilter-report").chmod(0o755)

    def found(config_file=None):
        return [(grade, text) for grade, _, text in reports(settings, config_file)]

    def grades(config_file=None):
        return [grade for grade, _ in found(config_file)]

    monkeypatch.setenv("PATH", str(tmp_path))
    settings, copy = replace(Settings(), data_dir=tmp_path / "data"), tmp_path / "report-token"
    install_hook()
    copy.write_text("the-old-token\n")
    assert "start nbfilter, then run: install" in found()[0][1]
    assert not settings.data_dir.exists()

    settings.data_dir.mkdir()
    (settings.data_dir / "report-token").write_text("the-new-token\n")
    assert grades() == grades(tmp_path / "nbfilter.toml") == [Grade.FAIL]
    cure = found()[0][1].partition("run: ")[2].replace("-o nbfilter -g nbfilter-report ", "")
    subprocess.run(cure, shell=True, check=True, env={"PATH": os.defpath})
    assert grades() == [Grade.OK]
    copy.unlink()
    copy.write_bytes(b"\xef\xbb\xbfthe-new-token\r\n")
    assert grades() == [Grade.OK]
    copy.unlink()
    assert grades() == [Grade.FAIL]
    for another_daemon in ("127.0.0.1:9999", "filter.example.org:8725"):
        install_hook(another_daemon)
        assert grades() == []
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/report-token").write_text("the-old-token\n")
    assert grades(tmp_path / "etc/nbfilter.toml") == [Grade.FAIL]

    note_refused(settings, "192.0.2.7")
    note_admitted(settings, "192.0.2.8")
    assert "192.0.2.7 was refused" in found()[0][1]
    note_admitted(settings, "192.0.2.7")
    assert grades() == []
    note_refused(settings, "192.0.2.7")
    os.utime(settings.data_dir / "refused-reporter", LONG_AGO)
    assert grades() == []

    (tmp_path / "1.report").touch()
    assert grades() == []
    os.utime(tmp_path / "1.report", LONG_AGO)
    assert "nbfilter-report --flush" in found()[0][1]
