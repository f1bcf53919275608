"""`stylegan doctor` passes a sound machine, and fails a faulty one."""

import dataclasses
import json

import jax
import pytest

from stylegan.cli import main
from stylegan.doctor import agreement, examination, resuming, timing
from stylegan.gan.from_config import step_config_of
from stylegan.networks.compute import FORMULATIONS
from stylegan.networks.cpu_convolution import CpuConvolutions
from tests.tiny import CONFIG

TINY = {"data.resolution": 8, "train.batch": 4, "augment.mode": "none", "model": CONFIG["model"]}
QUICK_RUN = (
    "--data.resolution 8 --data.labels false --model.channel_max 8 "
    "--augment.mode none --train.pl_weight 0 --train.r1_gamma 0"
)


@dataclasses.dataclass(frozen=True)
class Faulty(CpuConvolutions):
    def same(self, x, kernel):
        return super().same(x, kernel) * 1.001


@pytest.mark.slow
def test_it_writes_what_it_found_and_a_fault_fails_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(agreement, "_MODEL", TINY)
    tiny = {"data": {"resolution": 8}, "model": CONFIG["model"], "train": {"batch": 8}, "augment": {"mode": "none"}}
    (tmp_path / "tiny.yaml").write_text(json.dumps(tiny))
    monkeypatch.setattr(resuming, "_FLAGS", (*resuming._FLAGS, *QUICK_RUN.split()))
    assert main(["doctor", "--minutes", "0", "--config", "tiny.yaml"]) == 0, capsys.readouterr()

    report = json.loads((tmp_path / "doctor.json").read_text())
    assert report["problems"] == [] and report["exact_resume"] and "jaxlib" in report["versions"]
    assert report["devices"] == [{"platform": "cpu", "kind": "cpu"}] * 2 and len(report["not_reached"]) == 5
    [checked], [timed] = report["agreement"], report["timings"]
    assert checked["passed"] and {"R1 gradient", "path length gradient", "fast's gradient"} < checked["errors"].keys()
    assert timed["milliseconds"].keys() == {"GENERATOR", "PATH_LENGTH", "DISCRIMINATOR", "R1", "EMA"}

    monkeypatch.setitem(FORMULATIONS, "winograd", Faulty())
    monkeypatch.setattr(examination, "differences_after_resume", lambda: ["pl_mean"])
    monkeypatch.setattr(timing, "time_phases", lambda *_: timing.Timing(**timed))
    assert main(["doctor", "--minutes", "0", "--config", "tiny.yaml"]) == 1
    resumed, computed = json.loads((tmp_path / "doctor.json").read_text())["problems"]
    assert "differs from an unbroken one in pl_mean" in resumed and "does not agree with the CPU" in computed


def test_an_accelerator_checks_fast_too_at_its_real_size_and_with_no_download(monkeypatch):
    def gradient_errors(settings, precisions, images):
        assert settings.data.resolution == 256
        config = step_config_of(settings, label_dim=0)
        for phase in config.intervals:
            yield phase.name, {"float16": 0.5 if config.frozen_weights() else 0.01}

    monkeypatch.setattr("stylegan.features.backbone.read_weights", lambda *_, **__: pytest.fail("It would download."))
    monkeypatch.setattr(examination, "gradient_errors", gradient_errors)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    checked = examination.Examination(None, minutes=0)
    checked._check_real_scale("float16")
    assert checked.report["gradient_errors"]["R1"] == 0.01
    assert checked.problems[0] == "fast's JOINT: the gradient in float16 is 50.0% from that in float32."


@pytest.mark.parametrize("flags", [["--output", "none/doctor.json"], ["--minutes", "nan"], ["--config", "none.yaml"]])
def test_a_bad_flag_is_refused_before_any_work(tmp_path, monkeypatch, capsys, flags):
    monkeypatch.chdir(tmp_path)
    assert main(["doctor", *flags]) == 2
    assert flags[1] in capsys.readouterr().err and not list(tmp_path.iterdir())
