"""Damages models and saved runs at random. Each must end in a result or an OxinbError, within the caps."""

import contextlib
import io
import json
import multiprocessing
import os
import random
import tempfile
import time
import traceback
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import onnx
import psutil
from google.protobuf.message import Message

import oxinb
from oxinb.runtime.host import stop_workers

ROOT = Path(__file__).parents[1]
MOST_SECONDS, MOST_BYTES = 60, 3 * 2**30
GOOD = ("result", "OxinbError")

_NUMBERS = (0, 1, -1, 2, 7, 64, 2**31 - 1, 2**62)
_WORDS = ("", "x", "If", "Constant", "Reshape", "ai.onnx", "com.microsoft", 'a"\n<b>', "location")
_JSON: tuple[Any, ...] = (
    None,
    True,
    -1,
    0,
    10**30,
    1e308,
    "",
    "nan",
    "<b>$",
    "\ud800",
    "manifest.json",
    [],
    [1],
    {},
    {"a": 1},
)


def _changed_bytes(data: bytes, rng: random.Random) -> bytes:
    at = rng.randrange(len(data))
    flipped = bytes([data[at] ^ 1 << rng.randrange(8)])
    middle = rng.choice([flipped, flipped, flipped, rng.randbytes(1), b"", rng.randbytes(4)])
    return data[:at] + middle + (data[at + 1 :] if rng.random() < 0.95 else b"")


def _fields(message: Message) -> Iterator[tuple[Message, Any]]:
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _fields(inner)


def _change_field(model: onnx.ModelProto, rng: random.Random) -> None:
    fields = list(_fields(model))
    message, field = rng.choice(fields)
    value = getattr(message, field.name)
    names = [name for node in model.graph.node for name in (*node.output, node.op_type)]

    def other(old: Any) -> Any:
        choices: dict[type, Any] = {str: [*_WORDS, *names], bytes: [b"", b"\xff"], int: _NUMBERS}
        return rng.choice(choices.get(type(old), [float("nan")]))

    try:
        if isinstance(value, Message) or rng.random() < 0.15:
            message.ClearField(field.name)
        elif isinstance(value, str | bytes | int | float):
            setattr(message, field.name, other(value))
        elif (choice := rng.random()) < 0.3:
            value.append(rng.choice(value))
        elif choice < 0.6 or field.message_type:
            del value[rng.randrange(len(value))]
        else:
            value[rng.randrange(len(value))] = other(value[0])
    except ValueError:  # out of the field's range
        message.ClearField(field.name)


def mutated_model(seed: int) -> bytes:
    rng = random.Random(seed)
    file = rng.choice([each for each in sorted(ROOT.glob("tests/cases/*.onnx")) if each.stat().st_size < 5000])
    if seed % 2:
        return _changed_bytes(file.read_bytes(), rng)
    model = onnx.load(file)
    _change_field(model, rng)
    return model.SerializeToString()


def _change_json(root: Any, rng: random.Random) -> None:
    holder = root
    while holder:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.85:
            holder = holder[key]
        elif rng.random() < 0.25:
            del holder[key]
            return
        else:
            holder[key] = rng.choice(_JSON)
            return


def mutated_run(seed: int) -> bytes:
    rng = random.Random(seed)
    file = rng.choice(sorted(ROOT.glob("tests/saved/*.oxinb")))
    if seed % 4 == 0:
        return _changed_bytes(file.read_bytes(), rng)
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(changed := io.BytesIO(), "w") as target:
        chosen = "manifest.json" if seed % 4 == 1 else rng.choice(source.namelist())
        for name in source.namelist():
            data = source.read(name)
            if name == chosen and name.endswith(".json"):
                _change_json(content := json.loads(data), rng)
                data = json.dumps(content).encode()
            elif name == chosen:
                data = _changed_bytes(data, rng)
            target.writestr(name, data)
    return changed.getvalue()


def _use_model(seed: int, folder: Path) -> None:
    model = oxinb.load(mutated_model(seed))
    repr(model), model._repr_html_()
    with contextlib.suppress(oxinb.OxinbError):
        repr(oxinb.place(model, observe=False))
    repr(oxinb.compare(model, ("cpu", "cpu"), seconds=0, trials=1))


def _use_run(seed: int, folder: Path) -> None:
    (folder / "run.oxinb").write_bytes(mutated_run(seed))
    result = oxinb.load_run(folder / "run.oxinb")
    repr(result), result._repr_html_()
    result.to_json(), result.save_tables(folder), result.save(folder / "again.oxinb")
    result.report(folder / "report.html")


def _child(kind: str, seeds: list[int], folder: Path, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    os.environ["OXINB_MEMORY_GB"] = "1"  # oxinb goes by the memory that is free, and cannot see the cap
    for seed in seeds:
        try:
            {"models": _use_model, "saved runs": _use_run}[kind](seed, folder)
            pipe.send("result")
        except oxinb.OxinbError:
            pipe.send("OxinbError")
        except Exception as error:
            own = [each for each in traceback.extract_tb(error.__traceback__) if "oxinb" in Path(each.filename).parts]
            pipe.send(f"{error!r:.150} in {' < '.join(each.name for each in own[:-4:-1])}")
    stop_workers()


def _next_outcome(pipe: Any, child: psutil.Process) -> tuple[str, bool]:
    """And whether the child can go on. The memory is that of the child and its worker together."""
    deadline = time.monotonic() + MOST_SECONDS
    try:
        while not pipe.poll(0.05):
            if time.monotonic() > deadline:
                return "out of time", False
            if sum(map(_memory, [child, *child.children(recursive=True)])) > MOST_BYTES:
                return "out of memory", False
        return pipe.recv(), True
    except (EOFError, OSError, psutil.NoSuchProcess):
        return "crashed", False


def _memory(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


def outcomes(kind: str, seeds: Iterable[int]) -> dict[int, str]:
    """How each mutation of "models" or "saved runs" ends."""
    context, waiting, found = multiprocessing.get_context("spawn"), list(seeds), {}
    with tempfile.TemporaryDirectory() as folder:
        while waiting:
            receiver, sender = context.Pipe(duplex=False)
            process = context.Process(target=_child, args=(kind, waiting, Path(folder), sender))
            process.start()
            sender.close()
            child, alive = psutil.Process(process.pid), True
            while waiting and alive:
                found[waiting.pop(0)], alive = _next_outcome(receiver, child)
            if not alive and process.is_alive():
                for each in [*child.children(recursive=True), child]:
                    each.kill()
            process.join()
    return found
