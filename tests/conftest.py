import gc
import os
import shutil
import signal
from pathlib import Path

import filelock
import jax
import pytest

from stylegan import runtime
from stylegan.cli import main
from stylegan.training.preemption import Preemption
from tests.backbone import write_backbone
from tests.browser import chromium, watched_page
from tests.tiny import Workplace

# Two devices on any machine, so that everything in this process crosses between devices.
jax.config.update("jax_platforms", os.environ.get("STYLEGAN_TEST_PLATFORM", "cpu"))
jax.config.update("jax_num_cpu_devices", 2)

# A tiny model takes far longer to compile than to run, and these flags cut that to a third. XLA aborts on a flag that
# it does not know, so the others are only for the version on which they were tried.
QUICK_COMPILING = ["--xla_backend_optimization_level=0"]
if jax.__version_info__[:2] == (0, 10):
    QUICK_COMPILING += ["--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"]
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILING))
# Much of tracing goes on collecting garbage, and on noting the Python stack of each operation.
gc.set_threshold(50_000)
jax.config.update(
    "jax_traceback_in_locations_limit", int(os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0"))
)

# Under nohup or `&`, the tests' processes would inherit these as ignored. A caught signal is passed on as the default.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

# These go first, so that neither worker is left with a long file at the end.
LONGEST = "reference", "accelerators", "training", "gan", "inference"


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [*LONGEST, item.path.parent.name].index(item.path.parent.name))
    gc.freeze()


def pytest_sessionfinish():
    gc.freeze()  # pytest would go through JAX's caches several times on its way out.


@pytest.fixture(scope="session")
def of_all_workers(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def shared_cache(of_all_workers):
    """One cache for all the tests and their processes, so that each tiny model is compiled once.

    Set STYLEGAN_TEST_CACHE to a folder to keep it between runs.
    """
    folder = Path(os.environ.get("STYLEGAN_TEST_CACHE") or of_all_workers / "cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STYLEGAN_CACHE", str(folder))
        runtime.cache_compilations()
        yield folder


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """No test waits for a lock or a server as long as a real run would."""
    monkeypatch.setattr("stylegan.io.locks.SECONDS_FOR_THIS_HOST", 0.05)
    monkeypatch.setattr("stylegan.io.download.PAUSES_SECONDS", (0, 0, 0))


@pytest.fixture(scope="module")
def browser():
    """For one file's tests at a time, since its event loop would be in the way of others."""
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    with watched_page(browser) as opened:
        yield opened


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """A file for `feature_d.weights`."""
    return write_backbone(tmp_path_factory.mktemp("backbone") / "random.safetensors")


@pytest.fixture(autouse=True, scope="session")
def sparing_this_process():
    """`stylegan train` takes its process's signals and allocator for good, and tests call it in theirs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stylegan.cli.train.Preemption", lambda **_: Preemption())
        patch.setattr(runtime, "reuse_freed_memory", lambda: None)
        yield


@pytest.fixture
def train_command(tmp_path, monkeypatch, capsys):
    """`stylegan train` in this process, in an empty folder. Gives the status and the output."""
    monkeypatch.chdir(tmp_path)
    return lambda *flags: (main(["train", *flags]), capsys.readouterr())


@pytest.fixture
def workplace(tmp_path):
    return Workplace(tmp_path)


@pytest.fixture(scope="session")
def finished(of_all_workers):
    """The tiny run after 20 steps, with checkpoints at 14 and 20. It must not be changed."""
    return _finished_once(of_all_workers / "finished", fake=False)


@pytest.fixture
def resumable(workplace, finished):
    """A copy of the finished run, in another folder."""
    shutil.copytree(finished.run, workplace.run)
    return workplace


@pytest.fixture
def fake_workplace(tmp_path):
    return Workplace(tmp_path, fake=True)


@pytest.fixture(scope="session")
def fake_finished(of_all_workers):
    """As `finished`, with the fake step."""
    return _finished_once(of_all_workers / "fake finished", fake=True)


@pytest.fixture
def fake_resumable(fake_workplace, fake_finished):
    shutil.copytree(fake_finished.run, fake_workplace.run)
    return fake_workplace


def _finished_once(folder, fake):
    """The first worker to ask trains it for all."""
    with filelock.FileLock(f"{folder}.lock"):
        place = Workplace(folder, fake=fake)
        if not (done := folder / "done").exists():
            place.train_here({"checkpoint.every_steps": 7})
            done.touch()
    return place
