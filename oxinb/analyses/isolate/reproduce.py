"""Shows a fault of ONNX Runtime with the model beside this file. It needs only onnxruntime and numpy.

Exit code 1: the fault shows. 0: it does not. 2: it could not be tested. The settings are in reproduce.json.
A plug-in provider needs its package too, or the path of its library in the variable PLUGIN_LIBRARY.
"""

import base64
import importlib
import io
import json
import locale
import os
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ABSENT, SHOWN, UNTESTED = 0, 1, 2


def say(text: object) -> None:
    print(str(text).encode("ascii", "backslashreplace").decode(), flush=True)


def read_array(file: str, name: str) -> Any:
    with np.load(HERE / file, allow_pickle=False) as arrays:
        return arrays[f"{name}.npy"]


def value_of(stored: Any) -> Any:
    if stored is None:
        return None
    if isinstance(stored, list):
        return [value_of(item) for item in stored]
    if "map" in stored:
        return dict(stored["map"])
    array = (
        read_array("inputs.npz", stored["input"]) if "input" in stored else read_array("reproduce.npz", stored["array"])
    )
    if "onnx_type" in stored:
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, stored["onnx_type"])
    return array.astype(object) if array.dtype.kind == "U" else array


def devices_of(provider: str) -> Any:
    return [each for each in ort.get_ep_devices() if each.ep_name == provider]


def is_there(provider: str, plugin: Any) -> bool:
    if not plugin:
        return provider in ort.get_available_providers()
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"  # or it offers no device in a container
    try:
        library = os.environ.get("PLUGIN_LIBRARY") or importlib.import_module(plugin["package"]).get_library_path()
    except (ImportError, ValueError):
        say(f"Install {plugin['package'] or 'its package'}, or set PLUGIN_LIBRARY to the provider's library.")
        return False
    ort.register_execution_provider_library(plugin["name"], library)
    return len(devices_of(provider)) > int(plugin["device"])


def create(provider: str, provider_options: Any, level: str, threads: int, config: Any, plugin: Any = None) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.intra_op_num_threads = threads
    for key, value in config.items():
        options.add_session_config_entry(key, value)
    if plugin:
        options.add_provider_for_devices([devices_of(provider)[plugin["device"]]], provider_options)
    providers = None if plugin else [(provider, provider_options)]
    # Left to itself the runtime would try again on the CPU, and hide the fault.
    session = ort.InferenceSession(str(HERE / "reproducer.onnx"), options, providers=providers, enable_fallback=False)
    session.disable_fallback()
    if provider not in session.get_providers():
        say(f"The runtime did not start {provider}.")
        sys.exit(UNTESTED)
    return session


def flattened(value: Any) -> tuple[Any, Any]:
    """The elements of a tensor, sequence or map, and its layout."""
    if isinstance(value, dict):
        return np.array([value[key] for key in sorted(value)]), sorted(value)
    if isinstance(value, list):
        items = [flattened(item) for item in value]
        return np.concatenate([item for item, _ in items] or [[]]), [layout for _, layout in items]
    return np.ravel(value), np.shape(value)


def error_of(expected_value: Any, actual_value: Any, scales: Any) -> float:
    """The largest |actual - expected| / (|expected| + the size of the values around it)."""
    (expected, expected_layout), (actual, layout) = flattened(expected_value), flattened(actual_value)
    say(f"  expected {expected_layout} {expected[:6]}\n  actual   {layout} {actual[:6]}")
    if layout != expected_layout:
        return float("inf")
    if actual.dtype.kind != "f":
        return 0.0 if np.array_equal(expected, actual) else float("inf")
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        return float("inf")
    expected, actual = expected[finite].astype(float), actual[finite].astype(float)
    return float((np.abs(actual - expected) / (np.abs(expected) + scales[finite])).max(initial=0))


def attempt(case: Any) -> int:
    feeds = {name: value_of(stored) for name, stored in case["inputs"].items()}
    scales = {name: value_of(stored) for name, stored in case["scales"].items()}
    stage = "creation"
    try:
        session = create(**case["session"])
        stage = "run"
        run_options = ort.RunOptions()
        if "ep.dml.enable_graph_capture" in case["session"]["config"]:
            run_options.add_run_config_entry("gpu_graph_id", "-1")
        names = [each.name for each in session.get_outputs()]
        actual = dict(zip(names, session.run(None, feeds, run_options), strict=True))
    except Exception as error:
        # A message in the system's own language may not be UTF-8.
        undecoded = isinstance(error, UnicodeDecodeError) and error.object
        message = undecoded.decode(locale.getencoding(), "replace") if undecoded else str(error)
        say(f"Failed at {stage}: {message}")
        return SHOWN if stage == case["fault"] and case["code"] in message else UNTESTED
    verdict = ABSENT
    for name, tolerance in case["tolerances"].items():
        if stored := case.get("expected", {}).get(name):  # for a model that the CPU cannot run
            expected = np.load(io.BytesIO(base64.b64decode(stored)), allow_pickle=False)
        else:
            (expected,) = create("CPUExecutionProvider", {}, case["reference_level"], 0, {}).run([name], feeds)
        say(f"Output {name!r}:")
        found = error_of(expected, actual[name], scales[name])
        say(f"  error {found:.3g}, tolerance {tolerance:g}")
        verdict = SHOWN if found > tolerance else verdict
    return verdict


def attempt_in_child(case: Any) -> int:
    """A crash or a hang can only be watched from outside."""
    command = [sys.executable, str(Path(__file__).resolve()), "--child"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="ascii", errors="replace") as child:
        assert child.stdout
        say(child.stdout.readline().strip())  # the time limit starts once the child has loaded the runtime
        try:
            code = child.wait(case["seconds"])
        except subprocess.TimeoutExpired:
            child.kill()
            say(f"No answer for {case['seconds']:g} s.")
            return SHOWN if case["fault"] == "hang" else UNTESTED
        say(f"{child.stdout.read()}The process ended with exit code {code}.")
    return code if code in (ABSENT, UNTESTED) else SHOWN if case["fault"] == "crash" else UNTESTED


def main() -> int:
    case = json.loads((HERE / "reproduce.json").read_text("utf-8"))
    provider = case["session"]["provider"]
    if not is_there(provider, case["session"].get("plugin")):
        say(f"This onnxruntime has no {provider}.")
        return UNTESTED
    if "--child" in sys.argv:
        say("Started a second process.")
        return attempt(case)
    say(f"ONNX Runtime {ort.__version__}, {provider}")
    verdict = attempt_in_child(case) if case["fault"] in ("crash", "hang") else attempt(case)
    say(["The fault does not show.", "The fault shows.", "Something else went wrong."][verdict])
    return verdict


if __name__ == "__main__":
    try:
        import numpy as np
        import onnxruntime as ort

        sys.exit(main())
    except Exception:  # Python's own exit code would be 1, which here means that the fault shows
        traceback.print_exc()
        sys.exit(UNTESTED)
