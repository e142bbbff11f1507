"""Several adapters, and Windows' replies about them. This machine has one, so the others are made up."""

import ctypes
import importlib.util
import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import pytest

import oxinb
from oxinb.backends import proof
from oxinb.backends.directml import execution
from oxinb.runtime import worker
from oxinb.runtime.failures import WorkerLost
from oxinb.runtime.host import Host, directml_host


@pytest.fixture
def listed(directml, monkeypatch):
    """What the worker says that there is: at first a made-up GPU, which is preferred, after the real adapter."""
    host, call = directml_host(), Host.call
    real = asdict(execution.default_adapter(host))
    made_up = {**real, "device_id": 7, "name": "Made-up GPU", "software": False, "high_performance": True}
    state = SimpleNamespace(adapters=[real, made_up], opened=[])

    def answer(host, operation, *more, **arguments):
        if operation == "adapters":
            return state.adapters
        if operation == "open" and (options := arguments["setup"]["provider_options"]):
            state.opened.append(dict(options))
            options["device_id"] = str(real["device_id"])
        return call(host, operation, *more, **arguments)

    host.stop()
    monkeypatch.setattr(Host, "call", answer)
    yield state
    host.stop()


@pytest.mark.slow
def test_an_adapter_that_crashes_leaves_the_good_one_usable(listed, monkeypatch):
    def crash(*_):
        raise WorkerLost("The worker ended.")

    prove = proof.prove
    monkeypatch.setattr(proof, "prove", lambda engine: (crash if engine.adapter.device_id == 7 else prove)(engine))
    table = oxinb.devices()[1:]
    assert list(table["usable"]) == list(table["default"]) == [True, False] and "crashed" in table["why_not"].iloc[1]
    assert oxinb.compare("sample:cnn", seconds=0).passed


@pytest.mark.slow
def test_a_session_follows_its_adapter_to_another_number(listed):
    listed.adapters = listed.adapters[:1]
    session = oxinb.Session("sample:cnn", oxinb.Provider("directml", options={"disable_metacommands": True}))
    listed.adapters = [{**listed.adapters[0], "name": "Dock"}, {**listed.adapters[0], "device_id": 1}]
    directml_host().stop()
    session.run()
    assert listed.opened[-1] == {"device_id": "1", "disable_metacommands": "True"}
    listed.adapters = listed.adapters[:1]
    directml_host().stop()
    with pytest.warns(oxinb.OxinbWarning, match="no longer there"):
        session.run()


@pytest.mark.directml
def test_options_reach_the_runtime():
    run = oxinb.compare(
        "sample:cnn", ["cpu", oxinb.Provider("directml", options={"disable_metacommands": 7})], seconds=0
    )
    assert run.passed is None and "should be 'True' or 'False'" in run.summary
    with pytest.raises(oxinb.OxinbError, match="directml:1"):
        oxinb.Provider("directml", options={"device_id": 1})


def as_on_windows(name, monkeypatch):
    spec = importlib.util.spec_from_file_location(
        f"{worker.__name__}.{name}", Path(worker.__file__).parent / f"{name}.py"
    )
    module = importlib.util.module_from_spec(spec)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        spec.loader.exec_module(module)
    return module


class Dxgi:
    """COM objects in real memory, so that method positions, structures and releases are all exercised."""

    def __init__(self, module, cards, preferred):
        self.module, self.cards, self.preferred, self.kept, self.held = module, cards, preferred, [], 0

    def give(self, out, methods):
        table = (ctypes.c_void_p * 30)()
        for position, (count, function) in {**methods, 2: (0, self.release)}.items():
            self.kept.append(ctypes.CFUNCTYPE(ctypes.c_long, *[ctypes.c_void_p] * (count + 1))(function))
            table[position] = ctypes.cast(self.kept[-1], ctypes.c_void_p)
        self.kept += [table, pointer := ctypes.c_void_p(ctypes.addressof(table))]
        ctypes.c_void_p.from_address(out).value = ctypes.addressof(pointer)
        self.held += 1
        return 0

    def release(self, _):
        self.held -= 1
        return 0

    def adapter(self, index, out):
        if (index := (index or 0) & 0xFFFF) >= len(self.cards):
            return -1
        card = dict(self.cards[index])
        driver = card.pop("driver", None)

        def describe(_, address):
            description = self.module._Description(**card, luid=(index + 1, 0))
            ctypes.memmove(address, ctypes.byref(description), ctypes.sizeof(description))
            return 0

        def version(_, __, address):
            ctypes.c_uint64.from_address(address).value = driver or 0
            return 0 if driver else -1

        return self.give(out, {9: (2, version), 10: (1, describe)})

    def CreateDXGIFactory1(self, _, out):
        def newer(_, __, out):
            by_preference = {29: (4, lambda *given: self.adapter(self.preferred, given[-1]))}
            return -1 if self.preferred is None else self.give(out, by_preference)

        self.give(ctypes.addressof(out._obj), {0: (2, newer), 12: (2, lambda _, at, out: self.adapter(at, out))})


@pytest.mark.parametrize("preferred", [1, None, 9])  # None: a Windows without IDXGIFactory6. 9: it names no adapter.
def test_a_laptops_adapters(preferred, monkeypatch):
    cards = [
        {"name": "Intel(R) UHD", "video_memory": 2**27, "driver": 31 << 48 | 101 << 16 | 4502},
        {"name": "GeForce", "video_memory": 2**33},
        {"name": "Flagged", "flags": 2},
        {"name": "Basic Render Driver", "vendor": 0x1414, "device": 0x8C},
    ]
    windows = Dxgi(dxgi := as_on_windows("dxgi", monkeypatch), cards, preferred)
    monkeypatch.setattr(ctypes, "OleDLL", lambda _: windows, raising=False)
    monkeypatch.setattr(ctypes, "WINFUNCTYPE", ctypes.CFUNCTYPE, raising=False)
    found = [execution.Adapter(**each) for each in dxgi.adapters()]
    assert [(each.name, each.memory) for each in found] == [(c["name"], c.get("video_memory", 0)) for c in cards]
    assert [each.driver for each in found[:2]] == ["31.0.101.4502", "unknown"]
    assert [each.software for each in found] == [False, False, True, True]
    assert [each.device_id for each in found if each.high_performance] == [1] * (preferred == 1)
    assert windows.held == 0


@pytest.mark.parametrize(
    ("answers", "line", "power"), [(1, 0, "battery"), (1, 1, "mains"), (1, 255, "unknown"), (0, 0, "unknown")]
)
def test_windows_own_facts(answers, line, power, monkeypatch):
    import onnxruntime  # noqa: F401 - for this system, before the pretence

    def status(out):
        out[0] = line
        return answers

    registry = SimpleNamespace(HKEY_LOCAL_MACHINE=0, OpenKey=lambda *_: nullcontext(), QueryValueEx=lambda *_: ["i7  "])
    monkeypatch.setitem(sys.modules, "winreg", registry)
    monkeypatch.setitem(sys.modules, f"{worker.__name__}.dxgi", SimpleNamespace(adapters=None, video_memory=None))
    monkeypatch.setattr(ctypes, "WinDLL", lambda _: SimpleNamespace(GetSystemPowerStatus=status), raising=False)
    machine = as_on_windows("machine", monkeypatch)
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace())
    monkeypatch.setattr(
        sys, "getwindowsversion", lambda: SimpleNamespace(major=10, minor=0, build=26100), raising=False
    )
    facts = machine.describe()
    assert (machine.power(), facts["system"], facts["wine"]) == (power, "Windows 10.0.26100", None)
    assert facts["processor"].startswith("i7, ")


class Pretended(SimpleNamespace):
    __hash__ = object.__hash__
    generation, is_local, reserved = 1, True, nullcontext

    def call(self, *_):
        if isinstance(self.reply, Exception):
            raise self.reply
        return self.reply


BASIC = {"device_id": 0, "name": "Basic", "driver": "", "memory": 0, "software": True, "high_performance": True}


@pytest.mark.parametrize(
    ("provider", "packages", "reply", "words"),
    [
        ("Dml", [], [BASIC], "Windows' software adapter"),
        ("Dml", [], [], "no display adapter"),
        ("Dml", [], execution.RuntimeFailure("887A0004"), "could not be listed.*lacks a feature"),
        ("CPU", ["onnxruntime", "onnxruntime-directml"], [], "pip uninstall -y onnxruntime onnxruntime-directml"),
        ("CPU", ["onnxruntime"], [], "Replace its onnxruntime"),
    ],
)
def test_why_windows_has_no_directml(provider, packages, reply, words, monkeypatch):
    facts = {"providers": [f"{provider}ExecutionProvider"], "packages": packages, "wine": None}
    monkeypatch.setattr(execution, "sys", SimpleNamespace(platform="win32"))
    with pytest.raises(oxinb.OxinbError, match=words):
        execution.EXECUTION.choose_adapter(Pretended(facts=facts, reply=reply), None)
