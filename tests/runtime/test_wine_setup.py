"""The Wine set-up's bookkeeping and refusals. Small steps stand in for the downloads."""

import dataclasses
import os
import platform
import shutil
import sys

import pytest

from oxinb.errors import OxinbError
from oxinb.runtime.wine import host, launch, recipe, setup
from oxinb.runtime.wine.state import State
from oxinb.runtime.wine.tools import run

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the set-up builds only on Linux")
debian_only = pytest.mark.skipif(
    not shutil.which("apt-get") or platform.machine() != "x86_64", reason="needs apt on x86_64"
)
ALL_STEPS = ["sandbox", "debian", "python", "prefix", "bridge"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OXINB_CACHE", str(tmp_path / "my cache"))
    return tmp_path / "my cache" / "wine"


def passes(command):
    return "an adapter"


def build(folder, *, verify=passes, fail_at=None, failure=KeyboardInterrupt):
    """Run the product's list of steps with their work replaced, and return the names of those that ran."""
    ran = []

    def without_work(step):
        def work(folder, report):
            if step.name == fail_at:
                raise failure
            ran.append(step.name)
            return {"wine": "10.0"} if step.name == "debian" else None

        return dataclasses.replace(step, build=work)

    folder.mkdir(parents=True, exist_ok=True)
    setup.run_steps(folder, [without_work(step) for step in setup._steps()], verify)
    return ran


def assert_refused(folder, reason):
    for action in (setup.describe, lambda: setup.install(passes)):
        with pytest.raises(OxinbError, match=reason):
            action()
    assert not folder.parent.exists()


def test_nothing_is_ready_in_an_empty_cache(folder):
    assert launch.python_command() is None
    assert launch.installed_versions() == {}
    assert not setup.remove()
    assert not folder.parent.exists()


@pytest.mark.parametrize(
    ("system", "machine", "reason"),
    [("Darwin", "arm64", "Darwin"), ("Linux", "aarch64", "aarch64"), ("Windows", "AMD64", "needs no Wine")],
)
def test_another_system_is_refused(folder, monkeypatch, system, machine, reason):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert_refused(folder, reason)


@debian_only
def test_a_system_without_apt_is_refused(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert_refused(folder, "lacks apt-get")


@debian_only
def test_a_system_without_debians_keys_is_refused(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("OXINB_DEBIAN_KEYRING", str(tmp_path / "absent.gpg"))
    assert_refused(folder, "Install debian-archive-keyring")


@debian_only
def test_the_mirror_is_the_source_that_carries_debian_itself(tmp_path, monkeypatch):
    (tmp_path / "apt.conf").write_text(f'Dir::Etc "{tmp_path}";')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.delenv("OXINB_DEBIAN_MIRROR", raising=False)
    others = "deb file:/srv/debian-security stable-security main\ndeb file:/srv/vendor/debian stable extras\n"
    (tmp_path / "sources.list").write_text(others)
    with pytest.raises(OxinbError, match="Set OXINB_DEBIAN_MIRROR"):
        host.debian_mirror()
    (tmp_path / "sources.list").write_text(others + "deb file:/srv/debian stable main\n")
    assert host.debian_mirror() == "file:/srv/debian/"


@debian_only
def test_an_unsigned_mirror_is_rejected(folder, tmp_path, monkeypatch):
    from oxinb.runtime.wine import debian

    suite = tmp_path / "mirror/dists" / recipe.DEBIAN_SUITE
    suite.mkdir(parents=True)
    (suite / "Release").write_text("Components: main\nArchitectures: amd64\n")
    (tmp_path / "keys.gpg").touch()
    monkeypatch.setenv("OXINB_DEBIAN_KEYRING", str(tmp_path / "keys.gpg"))
    monkeypatch.setenv("OXINB_DEBIAN_MIRROR", f"file:{tmp_path}/mirror")
    with pytest.raises(OxinbError, match="is not signed"):
        debian.install(folder, print)
    assert not (folder / "debian").exists()


def test_too_little_disk_is_refused(folder):
    with pytest.raises(OxinbError, match="Set OXINB_CACHE"):
        host.check_space(folder, 10**18)


def test_a_failing_program_is_quoted():
    with pytest.raises(OxinbError, match="status 1:\nno route"):
        run([sys.executable, "-c", "raise SystemExit('no route')"])


def test_a_hanging_program_is_stopped():
    with pytest.raises(OxinbError, match=r"ran over 0\.2 s"):
        run([sys.executable, "-c", "import time; time.sleep(60)"], seconds=0.2)


@linux_only
def test_the_command_is_given_out_only_after_the_check(folder):
    checked = []

    def verify(command):
        assert launch.python_command() is None
        checked.append(command)
        return "an adapter"

    assert build(folder, verify=verify) == ALL_STEPS
    assert checked == [launch.python_command()]
    assert launch.installed_versions() == {"wine": "10.0"}


@linux_only
def test_a_finished_setup_returns_at_once(folder):
    build(folder)
    calls = []
    setup.install(calls.append)
    assert calls == []


@linux_only
def test_an_interrupted_setup_resumes_at_its_step(folder):
    with pytest.raises(KeyboardInterrupt):
        build(folder, fail_at="python")
    assert not setup.is_ready()
    assert build(folder) == ["python", "prefix", "bridge"]
    assert launch.installed_versions() == {"wine": "10.0"}


@linux_only
def test_a_failed_step_is_named_with_its_cause(folder):
    with pytest.raises(OxinbError, match=r"(?s)Preparing Wine.*disk full.*again to resume"):
        build(folder, fail_at="prefix", failure=OSError("disk full"))


@linux_only
def test_a_setup_with_wrong_values_is_never_used(folder):
    def fails(command):
        raise OxinbError("wrong values")

    with pytest.raises(OxinbError, match="wrong values"):
        build(folder, verify=fails)
    assert launch.python_command() is None
    assert launch.installed_versions() == {}
    assert build(folder) == []
    assert setup.is_ready()


@linux_only
def test_a_changed_bridge_redoes_only_the_bridge(folder, tmp_path, monkeypatch):
    source = shutil.copytree(recipe.BRIDGE_SOURCE, tmp_path / "bridge")
    monkeypatch.setattr(recipe, "BRIDGE_SOURCE", source)
    build(folder)
    (source / "dxgi.c").write_text("/* newer */")
    assert not setup.is_ready()
    assert launch.python_command() is not None  # until then, the older one serves
    assert build(folder) == ["bridge"]


@linux_only
def test_a_rebuilt_tree_redoes_what_was_built_in_it(folder):
    build(folder)
    state = State.read(folder)
    del state.finished["debian"]
    state.write(folder)
    assert build(folder) == ["debian", "prefix", "bridge"]


@linux_only
def test_a_damaged_record_starts_over(folder):
    build(folder)
    (folder / "state.json").write_text('{"finished": {"sand')
    assert not setup.is_ready()
    assert build(folder) == ALL_STEPS


@linux_only
def test_remove_deletes_the_setup_and_nothing_else(folder, tmp_path):
    build(folder)
    (folder.parent / "models").mkdir()
    (folder / "prefix").mkdir()
    (folder / "prefix/z:").symlink_to(tmp_path)
    assert setup.remove()
    assert [path.name for path in folder.parent.iterdir()] == ["models"]
    assert not setup.is_ready()


@linux_only
def test_two_setups_cannot_work_at_once(folder):
    build(folder)
    with setup._exclusive(folder), pytest.raises(OxinbError, match="Another `oxinb setup wine`"):
        setup.remove()
    assert setup.is_ready()


@linux_only
def test_a_running_worker_keeps_its_files(folder):
    from oxinb.runtime.wine.sandbox import claim_scratch

    build(folder)
    abandoned, descriptor = claim_scratch(folder / "scratch")
    os.close(descriptor)
    first, second = claim_scratch(folder / "scratch"), claim_scratch(folder / "scratch")
    assert set(abandoned.parent.iterdir()) == {first[0], second[0]}
    with pytest.raises(OxinbError, match="A worker is running"):
        setup.remove()
    os.close(first[1])
    os.close(second[1])
    assert setup.remove()
