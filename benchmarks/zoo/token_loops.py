"""Times tokens with bare loops, in DirectML's own Python: `token_loops.py JOBS.json` prints a line of JSON a job.

The Decoder that oxinb ships lies beside it as run.py.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

_STEPS, _PROMPT = 100, 40
_TYPES = {"tensor(float)": "f4", "tensor(float16)": "f2", "tensor(int64)": "i8"}
Job = dict[str, Any]
Step = Callable[[int, int], int]  # from a token and its position to the next token


def _session(job: Job, name: str) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("ep.dml.enable_graph_capture", str(int(job.get("replay", 0) and name == "step")))
    options.add_session_config_entry("ep.dml.enable_cpu_sync_spinning", str(int(job.get("spin", 0))))
    file = Path(__file__).with_name(job["files"][name])
    providers = [("DmlExecutionProvider", {"device_id": 0})]
    return ort.InferenceSession(str(file), options, providers=providers, enable_fallback=False)


def _zeros(port: Any) -> Any:
    return ort.OrtValue.ortvalue_from_numpy(np.zeros(port.shape, _TYPES[port.type]), "dml", 0)


def _by_hand(job: Job, session: Any) -> Step:
    """Every input and output has its place on the device. The cache has two, unless it is `shared`."""
    pasts = [port for port in session.get_inputs() if port.name.startswith("past")]
    presents = [port.name for port in session.get_outputs() if port.name.startswith("present")]
    small = {port.name: _zeros(port) for port in session.get_inputs() if not port.name.startswith("past")}
    wanted = next(port for port in session.get_outputs() if port.name == job["result"])
    result, buffers = _zeros(wanted), [[_zeros(port) for port in pasts]]
    buffers.append(buffers[0] if job.get("shared") else [_zeros(port) for port in pasts])
    sides = []
    for side in range(2):
        binding, options = session.io_binding(), ort.RunOptions()
        options.add_run_config_entry("gpu_graph_id", "1" if job.get("shared") else str(side + 1))
        for name, value in [*small.items(), *zip((port.name for port in pasts), buffers[side], strict=True)]:
            binding.bind_ortvalue_input(name, value)
        for name, value in zip([wanted.name, *presents], [result, *buffers[1 - side]], strict=True):
            binding.bind_ortvalue_output(name, value)
        sides.append((binding, options))
    places = np.arange(small["attention_mask"].shape()[1] if "attention_mask" in small else 0)
    places = places if job.get("shared") else places[::-1]

    def step(token: int, position: int) -> int:
        feeds = {"input_ids": [[token]], "position_ids": [[position]], "attention_mask": [places <= position]}
        feeds |= {"ids": [[token]]}
        for name, value in small.items():
            value.update_inplace(np.array(feeds.get(name, [position]), np.int64))
        session.run_with_iobinding(*sides[position % 2])
        found = result.numpy()
        return int(found.argmax() if found.dtype.kind == "f" else found.item())

    return step


def _run(job: Job, alive: list[Any]) -> dict[str, Any]:
    start = time.perf_counter()
    sessions = {name: _session(job, name) for name in job["files"]}
    alive[:] = sessions.values()  # closing the newest session would crash the next one's start
    row: dict[str, Any] = {"start_s": time.perf_counter() - start}
    if "plan" in job:
        decoder = __import__("run").Decoder(sessions, job["plan"])
        ports = (port for name in job["plan"]["before"] for port in sessions[name].get_inputs())
        feeds = {port.name: np.ones(port.shape, np.float32) for port in ports}
        for _ in range(3):
            start = time.perf_counter()
            decoder.reset(feeds)
            decoder.feed([7] * (min(_PROMPT, job["length"]) if "prompt" in sessions else 1))
            row["prompt_ms"] = (time.perf_counter() - start) * 1e3
        decoder.reset(feeds)

        def step(token: int, _: int) -> int:
            return int(decoder.logits([token]).argmax() if job.get("result") == "logits" else decoder.feed([token]))
    else:
        step = _by_hand(job, sessions["step"])  # type: ignore[assignment]
    times, tokens = [], []
    for position in range(min(_STEPS, job["length"] - 1)):
        start = time.perf_counter()
        tokens.append(step(7 + position, position))
        times.append(time.perf_counter() - start)
    return row | {"step_ms": float(np.median(times[4:])) * 1e3, "tokens": tokens}


if __name__ == "__main__":
    open_sessions: list[Any] = []
    for each in json.loads(Path(__file__).with_name(sys.argv[1]).read_text("utf-8")):
        try:
            figures = _run(each, open_sessions)
        except Exception as error:
            figures = {"failed": str(error).strip()[-120:]}
        print(json.dumps({"job": each["name"], **figures}), flush=True)
