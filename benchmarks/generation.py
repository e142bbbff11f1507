"""Records a generator's texts and its fast set-up on a real GPU.

    python -m benchmarks.generation FOLDER NAME MODEL PROMPT [MAX_LENGTH [BUDGET]]

It writes NAME-steps.oxinb and NAME-fixed.oxinb into FOLDER, and prints what a generation costs through `Session`.
"""

import sys
import time
from pathlib import Path

import oxinb
from benchmarks.recordings import require_gpu
from oxinb.results.result import Result


def record(folder: str, name: str, source: str, prompt: str, max_length: str = "128", budget: str = "60") -> None:
    model, start = oxinb.load(source), time.perf_counter()

    def keep(part: str, result: Result) -> None:
        result.save(Path(folder, f"{name}-{part}.oxinb"))
        print(f"{name}-{part}, after {time.perf_counter() - start:.0f} s: {result!r}\n", flush=True)

    keep("steps", oxinb.compare(model, inputs=prompt, seconds=0.5, trials=1, steps=20, fallback=False))
    keep("fixed", advice := oxinb.advise(model, inputs=prompt, max_length=int(max_length), budget=float(budget)))
    with oxinb.Session(advice.best, advice.best.provider, fallback=False) as session:
        session.generate(prompt, 2)
        start, found = time.perf_counter(), session.generate(prompt, 24)
        print(f"{session!r}: {len(found.tokens)} tokens in {(time.perf_counter() - start) * 1e3:.0f} ms. {found}")


if __name__ == "__main__":
    require_gpu()
    record(*sys.argv[1:])
