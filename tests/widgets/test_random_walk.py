"""Whatever is pressed, and whenever, a figure that is not marked as old is one of the model and settings on show."""

import random

import onnx
import pytest

from tests.helpers import parse

pytestmark = pytest.mark.slow

# What Python last drew, once both halves are of one drawing. The figures are read from the results' own tables.
_READ = """() => {
    const [head, body] = document.querySelectorAll(".oxinb-explorer .oxinb-page");
    if (head.lastChild.textContent !== body.lastChild.textContent) return null;
    const text = (name) => head.querySelector(`input[data-name="${name}"]`).defaultValue;
    const chosen = (name) => head.querySelector(`[data-name="${name}"] [selected]`).value;
    const column = (result, heading) => [...result.querySelectorAll("table")].flatMap((table) => {
        const at = [...table.querySelectorAll("th")].findIndex((each) => each.textContent.trim() === heading);
        return at < 0 ? [] : [...table.tBodies[0].rows].map((row) => row.cells[at].textContent);
    });
    const results = [...body.querySelectorAll(".oxinb-result:not(.oxinb-old, [data-name=side_by_side])")];
    return {
        model: text("model"), size: text("N"), threads: chosen("threads"), tolerance: chosen("tolerance"),
        level: chosen("optimization"), old: body.querySelectorAll(".oxinb-old").length,
        where: head.querySelector("[data-name=where]:not(.oxinb-old)")?.textContent,
        fast: head.querySelector("[data-name=fast]:not(.oxinb-old):has(b) .oxinb-detail")?.textContent,
        results: results.map((each) => ({
            name: each.dataset.name, text: each.textContent,
            ...Object.fromEntries(["shape", "provider", "output", "tolerance"].map((key) => [key, column(each, key)])),
        })),
    };
}"""


def export(file, sines):
    """Its output's name, and its number of nodes, tell which export it is."""
    nodes = " ".join(f"x{at + 1} = Sin(x{at})" for at in range(sines))
    onnx.save(parse(f"g (float[N, 4] x0) => (float[N, 4] x{sines}) {{ {nodes} }}"), file)


def check(seen):
    options = [f"threads={seen['threads']}", *[f"optimization={seen['level']}"] * (seen["level"] != "all")]
    options = options[seen["threads"] == "auto" :]
    provider = f"cpu ({', '.join(options)})" if options else "cpu"
    assert not seen.get("fast") or provider in seen["fast"]
    for result in seen["results"]:
        assert f"{seen['model']} · " in result["text"]
        assert set(result["shape"]) <= {f"[{seen['size']}, 4]"}
        assert not result["provider"] or result["provider"][-1] == provider
        assert seen["tolerance"] == "default" or {*map(float, result["tolerance"])} <= {float(seen["tolerance"])}
        for output in result["output"] if seen.get("where") else ():
            assert f"of {output[1:]} nodes" in seen["where"]


def test_a_random_walk_never_shows_an_old_figure_as_current(visit):
    draw, files = random.Random(17), ["a.onnx", "b.onnx"]
    for file in files:
        export(visit.lab.folder / file, 2)
    visit.explore("a.onnx")

    def press(*texts):
        visit.find(", ".join(f"button:text-is('{each}'):enabled" for each in texts)).evaluate_all(
            "all => all.at(-1)?.click()"
        )

    actions = [
        *[lambda: press("Run")] * 5,
        lambda: press("Profile", "Measure each layer"),
        lambda: press("Cancel"),
        lambda: visit.tab(draw.choice(["where", "right", "right", "fast"])),
        lambda: visit.tab("right"),
        lambda: visit.type("N", draw.choice(["1", "2", "-1"])),
        lambda: visit.choose("CPU threads", draw.choice(["auto", "1", "2"])),
        lambda: visit.choose("Optimisation", draw.choice(["all", "none"])),
        lambda: visit.choose("Tolerance", draw.choice(["default", "1e-2", "1e-7"])),
        lambda: visit.type("Model", draw.choice([*files, "missing.onnx"])),
        lambda: export(visit.lab.folder / draw.choice(files), draw.choice([2, 3])),
    ]
    current = old = 0
    for _ in range(200):
        draw.choice(actions)()
        for _ in range(2):  # in the midst of any work, and mostly after it too
            check(seen := visit.page.wait_for_function(_READ).json_value())
            current, old = current + len(seen["results"]), old + seen["old"]
            if draw.random() < 0.6:
                visit.settle()
        assert not visit.message.filter(has_text="oxinb itself failed").count()
    assert current > 30 and old > 30
