"""Whatever is pressed, and whenever, a figure that is not marked as old is one of the version and settings on show."""

import random
import zipfile

import onnx
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow
_FIX = "lower-opset"

# What Python last drew, once both halves are of one drawing. The figures are read from the results' own tables.
_READ = """() => {
    const [head, body] = document.querySelectorAll(".oxinb-explorer .oxinb-page");
    if (!body?.lastChild || head.lastChild?.textContent !== body.lastChild.textContent) return null;
    const text = (name) => head.querySelector(`input[data-name="${name}"]`).defaultValue;
    const chosen = (name) => head.querySelector(`[data-name="${name}"] [selected]`).value;
    const column = (result, heading) => [...result.querySelectorAll("table")].flatMap((table) => {
        const at = [...table.querySelectorAll("th")].findIndex((each) => each.textContent.trim() === heading);
        return at < 0 ? [] : [...table.tBodies[0].rows].map((row) => row.cells[at].textContent);
    });
    const results = [...body.querySelectorAll(".oxinb-result:not(.oxinb-old, [data-name=side_by_side])")];
    return {
        version: head.querySelector(".oxinb-versions [aria-pressed=true]")?.textContent ?? text("model"),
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


def export(visit, name, sines):
    """Its output's name, and its number of nodes, tell which export it is. At this opset Sin falls back."""
    nodes = " ".join(f"x{at + 1} = Sin(x{at})" for at in range(sines))
    visit.export(name, f"g (float[N, 4] x0) => (float[N, 4] x{sines}) {{ {nodes} }}", opset=22)


def check(seen):
    options = [f"threads={seen['threads']}", *[f"optimization={seen['level']}"] * (seen["level"] != "all")]
    options = options[seen["threads"] == "auto" :]
    provider = f"cpu ({', '.join(options)})" if options else "cpu"
    assert not seen.get("fast") or provider in seen["fast"]
    is_fixed, is_copy = seen["version"] == _FIX, seen["version"].startswith("copy ")
    assert not seen.get("where") or ("to the CPU" not in seen["where"]) == is_fixed
    for result in seen["results"]:
        model = f" after {_FIX}" if is_fixed else seen["version"].removeprefix("copy ")
        assert f"{model} {'against' if is_copy and result['name'] == 'run' else '·'} " in result["text"]
        assert set(result["shape"]) <= {f"[{seen['size']}, 4]"}
        assert not result["provider"] or result["provider"][-1].removeprefix("changed on ") == provider
        assert seen["tolerance"] == "default" or {*map(float, result["tolerance"])} <= {float(seen["tolerance"])}
        for output in result["output"] if seen.get("where") and not is_copy else ():
            assert f"of {output[1:]} nodes" in seen["where"]


def check_download(visit):
    """Whether there was one. There is none if the file that the fix was made from has been exported again."""
    visit.tab("change")
    downloads = []
    visit.page.on("download", heard := downloads.append)
    visit.press("Download", "section[data-name=applied]")
    visit.settle()
    seen = visit.page.wait_for_function(_READ).json_value()
    if seen["version"] == _FIX:
        (download,) = downloads or [visit.page.wait_for_event("download")]
        name, data = download.suggested_filename, download.path().read_bytes()
        if name.endswith(".zip"):  # with session options
            name = name.replace(".zip", ".onnx")
            data = zipfile.ZipFile(download.path()).read(name)
        model = onnx.load_from_string(data)
        assert model.opset_import[0].version < 22 and f"of {len(model.graph.node)} nodes" in seen["where"]
        expect(visit.code("version")).to_contain_text(repr(name))
    else:
        expect(visit.notice).to_contain_text("Nothing was downloaded")
    visit.page.remove_listener("download", heard)
    return seen["version"] == _FIX


def test_a_random_walk_never_shows_an_old_figure_as_current(own_visit):
    visit, draw, files = own_visit, random.Random(17), ["a.onnx", "b.onnx"]
    for file in (*files, "c.onnx"):
        export(visit, file, 2)
    visit.explore("a.onnx")
    downloads = []

    def press(*texts):
        visit.find(", ".join(f"button:text-is('{each}'):enabled" for each in texts)).evaluate_all(
            "all => all.at(-1)?.click()"
        )

    def fix():
        for tab in ("where", "change"):  # clicks are handled in order, so after these two none is pending
            visit.tab(tab)
        visit.settle()
        if visit.page.wait_for_function(_READ).json_value()["version"] != _FIX:
            visit.do("Advise", "section")
            visit.do("Apply", f"tr:has(td:text-is('{_FIX}'))")
        downloads.append(check_download(visit))

    def choose_version():
        at = draw.random()
        visit.find("[data-action=version]").evaluate_all(f"all => all[Math.floor({at} * all.length)]?.click()")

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
        lambda: export(visit, draw.choice([*files, "c.onnx"]), draw.choice([2, 3])),
        choose_version,
    ]
    plan = [*draw.choices(actions, k=130), *[fix] * 7, *[lambda: visit.type("Changed copy", "c.onnx")] * 5]
    plan += [visit.reload] * 2
    draw.shuffle(plan)
    current, old, versions = 0, 0, set()
    for action in plan:
        action()
        for _ in range(2):  # in the midst of any work, and mostly after it too
            check(seen := visit.page.wait_for_function(_READ).json_value())
            current, old = current + len(seen["results"]), old + seen["old"]
            versions.add(seen["version"])
            if draw.random() < 0.6:
                visit.settle()
        assert not visit.message.filter(has_text="oxinb itself failed").count()
    assert current > 20 and old > 10 and any(downloads) and {_FIX, "copy c.onnx"} <= versions
