"""Files as strangers have them: ordinary ones give the clean file's result, broken ones name their cause."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import oxinb
from benchmarks.large import heavy_model
from oxinb.graph.operators import NEWEST_IR_VERSION, NEWEST_OPSETS
from oxinb.graph.serialising import MOST_FILE_BYTES
from oxinb.model.io import limits
from tests.helpers import AWKWARD_NAMES, SOURCES, parse

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"
PAGE = b"\n<!DOCTYPE html>\n<html><body>Sign in to go on with your download</body></html>"
X = {"x": np.arange(4, dtype=np.float32)}
RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


def clean():
    proto = parse("""g (float[4] x) => (float[2, 2] y) {
        ["add"] a = Add(x, w) ["reshape"] b = Reshape(a, s) ["det"] c = Det(b) ["mul"] y = Mul(b, c) }""")
    weights = {"w": np.ones(4, np.float32), "s": np.array([2, 2], np.int64)}
    proto.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return proto


def compared(model, **options):
    return oxinb.compare(model, ("cpu", "cpu"), seconds=0, trials=1, **options)


def works(model, **options):
    placement, run = oxinb.place(model, observe=False), compared(model, **options)
    assert run.passed and run.placement.counts == placement.counts
    return placement, run


def like_clean(model, note=None):
    model = oxinb.load(model)
    placement, run = works(model)
    devices = sorted(zip(placement.nodes["op"], placement.nodes["device"], strict=True))
    assert devices == [("Add", "directml"), ("Det", "cpu"), ("Mul", "directml"), ("Reshape", "directml")]
    assert list(run.inputs["name"]) == ["x"]
    np.testing.assert_allclose(oxinb.Session(model, "cpu").run(X)["y"], [[-2, -4], [-6, -8]], rtol=1e-5)
    assert len(model.notes) == bool(note)
    assert not note or all(note in said for said in (repr(model), model._repr_html_(), placement.summary, run.summary))
    return model


def refused(model, words):
    for ask in (lambda: oxinb.place(model, observe=False), lambda: compared(model)):
        with pytest.raises(oxinb.OxinbError, match=words):
            ask()


def external(folder, location=None):
    folder.mkdir(exist_ok=True)
    proto = clean()
    onnx.save(proto, folder / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    if location:
        for tensor in proto.graph.initializer:
            tensor.external_data[0].value = location
        (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


def link(path, target):
    try:
        path.symlink_to(target)
    except OSError:
        pytest.skip("This account cannot make links.")
    if not path.is_symlink():
        pytest.skip("This system does not make links.")


def test_the_stated_versions_are_the_runtimes_own():
    def loads(ir_version, domain, version):
        proto = parse(RELU)
        proto.ir_version = ir_version
        if not domain:
            del proto.opset_import[:]
        proto.opset_import.add(domain=domain, version=version)
        try:
            return bool(onnxruntime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"]))
        except Exception:
            return False

    assert not loads(NEWEST_IR_VERSION + 1, "", 17)
    for domain, newest in NEWEST_OPSETS.items():
        assert loads(NEWEST_IR_VERSION, domain, newest) and not loads(10, domain, newest + 1), domain


def test_a_newer_ir_version_is_lowered_and_said(tmp_path):
    proto = clean()
    proto.ir_version = 14
    like_clean(proto, "IR version 14, and ONNX Runtime 1.24 reads up to 13").save(tmp_path / "m.onnx")
    like_clean(tmp_path / "m.onnx")


def test_other_results_repeat_the_notes():
    proto = parse(RELU.replace("[2]", "[n]"))
    proto.ir_version = 14
    results = (
        oxinb.profile(proto, "cpu", runs=1),
        oxinb.layer_errors(proto, ("cpu", "cpu")),
        oxinb.sweep(proto, {"n": [1]}, providers=("cpu", "cpu"), seconds=0),
    )
    assert all("IR version 14" in each.summary for each in results)


def test_an_unused_import_that_is_too_new_stops_nothing():
    proto = clean()
    proto.opset_import.add(domain="ai.onnx.ml", version=9)
    like_clean(proto, "imports ai.onnx.ml 9 without using it")


@pytest.mark.parametrize("opset", [26, onnx.defs.onnx_opset_version()])
def test_a_newer_opset_names_both_limits_and_advise_lowers_it(opset):
    proto = parse(RELU, opset)
    proto.ir_version = 14
    assert all(words in repr(oxinb.load(proto)) for words in (f"opset {opset}", "opset 25", "IR version 14", "to 13"))
    refused(proto, f"older than the file.*opset 25, not {opset}.*oxinb.advise")
    best = oxinb.advise(proto, seconds=0).best
    assert best.opsets["ai.onnx"] <= 25 and not best.notes
    works(best)


@pytest.mark.parametrize("name", ["M.ONNX", "a modèle 模型.onnx", "m.ort", "m.json", "m"])
def test_the_files_name_does_not_matter(tmp_path, name):
    (tmp_path / name).write_bytes(clean().SerializeToString())
    assert like_clean(tmp_path / name).name == name


@pytest.mark.parametrize("form", ["textproto", "json", "onnxtxt"])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_text_formats_go_by_content(tmp_path, form, encoding, newline):
    text = onnx.serialization.registry.get(form).serialize_proto(clean()).decode()
    (tmp_path / "m.onnx").write_text(text, encoding, newline=newline)
    like_clean(tmp_path / "m.onnx")
    refused(text[: len(text) // 2].encode(encoding), "text, but not a whole ONNX model")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "empty"),
        (LFS, "Git LFS pointer"),
        (PAGE, "HTML page"),
        (clean().SerializeToString()[:90], "cut short"),
        (clean().SerializeToString()[:-6], "download may be incomplete"),
        (numpy_helper.from_array(X["x"], "x").SerializeToString(), "one tensor"),
        (b"PK\x03\x04" + bytes(30), "zip file"),
        (b"Not Found", "not an ONNX model"),
        (parse("g (float[2] x) => (float[2] x) {}").SerializeToString(), "no nodes"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_broken_file_names_its_cause(tmp_path, data, words):
    (tmp_path / "m.onnx").write_bytes(data)
    refused(tmp_path / "m.onnx", f"m.onnx'. .*{words}")


def test_a_real_ort_file_and_a_folder(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    onnxruntime.InferenceSession(clean().SerializeToString(), options, ["CPUExecutionProvider"])
    refused((tmp_path / "m.ort").rename(tmp_path / "M.ONNX"), r"\.ort format.*source model")
    refused(tmp_path, "folder.*'M.ONNX'")


def test_external_data(tmp_path):
    like_clean(external(tmp_path))
    refused((tmp_path / "m.onnx").read_bytes(), "'w.bin'.*by its path")
    (tmp_path / "sub").mkdir()
    (tmp_path / "w.bin").rename(tmp_path / "sub" / "w.bin")
    like_clean(external(tmp_path, "sub\\w.bin"))


@pytest.mark.parametrize(
    ("data", "words"),
    [(None, "is missing"), (b"1234", "too short: 4 bytes.* 16"), (LFS, "LFS pointer"), (PAGE, "HTML page")],
    ids=["missing", "short", "pointer", "page"],
)
def test_broken_external_data(tmp_path, data, words):
    file = external(tmp_path)
    (tmp_path / "w.bin").write_bytes(data) if data else (tmp_path / "w.bin").unlink()
    refused(file, f"'w.bin'.*{words}")


@pytest.mark.parametrize("location", ["../w.bin", "a\\..\\..\\w.bin", "{}/w.bin", "link.bin"])
def test_external_data_stays_in_the_models_folder(tmp_path, location):
    external(tmp_path)
    file = external(tmp_path / "inner", location.format(tmp_path))
    if location == "link.bin":
        link(file.with_name(location), tmp_path / "w.bin")
    refused(file, "outside its own folder")


def test_the_hub_caches_links(tmp_path):
    blobs, snapshot = external(tmp_path / "blobs").parent, tmp_path / "snapshot"
    snapshot.mkdir()
    for name, blob in (("m.onnx", "1a"), ("w.bin", "2b")):
        link(snapshot / name, (blobs / name).rename(blobs / blob))
    with pytest.raises(oxinb.OxinbError, match="original"):
        like_clean(snapshot / "m.onnx").save(snapshot / "w.bin")


def test_a_partition_leaves_large_weights_in_their_file(tmp_path):
    file = heavy_model(tmp_path, layers=3, width=64)
    part = works(file)[0].extract(0)
    assert part.to_proto().ByteSize() < 2000
    (output,) = oxinb.Session(part, "cpu").run({"x0": np.full((1, 64), 7.0)}).values()
    assert output.tolist() == [[7, 14] + [0] * 62]


def test_saving_never_overwrites_the_users_files(tmp_path):
    model = oxinb.load(external(tmp_path))
    os.link(tmp_path / "m.onnx", tmp_path / "alias.onnx")
    (tmp_path / "other.onnx.data").write_bytes(b"another model's")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    for name in ("m.onnx", "w.bin", "alias.onnx", "other.onnx"):
        with pytest.raises(oxinb.OxinbError, match="another name"):
            model.save(tmp_path / name)
    with pytest.raises(oxinb.OxinbError, match="never replaces a model"):
        oxinb.place(model, observe=False).save(tmp_path / "m.onnx")
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before
    model.save(tmp_path / "new" / "m.onnx")
    like_clean(tmp_path / "new" / "m.onnx")


@pytest.mark.parametrize("names", [["", "Add_0", "", ""], AWKWARD_NAMES[:4], AWKWARD_NAMES[2:], ["same"] * 4])
def test_unsorted_nodes_with_any_names(names):
    proto = clean()
    proto.graph.node.reverse()
    for node, name in zip(proto.graph.node, names, strict=True):
        node.name = name
    model = like_clean(proto, "will not load" if "same" in names else None)
    assert set(filter(None, names)) <= set(model.nodes["name"])
    assert {"Add", "Det", "Mul"} <= set(oxinb.profile(model, "cpu").table["op"])


def test_names_that_are_not_utf8():
    data = clean().SerializeToString().replace(b"det", b"d\xfft").replace(b"\x01c", b"\x01\xfe")
    assert "d\\xfft" in list(like_clean(data).nodes["name"])


def test_a_cycle_and_a_value_from_nowhere():
    refused(parse('g (float[2] x) => (float[2] y) { ["p"] a = Add(x, y) ["q"] y = Neg(a) }'), "cycle.*'p' and 'q'")
    refused(parse('g (float[2] x) => (float[2] y) { ["p"] y = Add(x, lost) }'), "'p' reads 'lost'")


@pytest.mark.parametrize("ir_version", [3, 10])
def test_weights_listed_as_inputs_are_never_generated(ir_version):
    proto = clean()
    proto.ir_version = ir_version
    proto.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in proto.graph.initializer
    )
    like_clean(proto)


def test_the_default_domain_spelt_out():
    proto = clean()
    for each in (*proto.graph.node, *proto.opset_import):
        each.domain = "ai.onnx"
    like_clean(proto)


def test_dimensions_of_minus_one_and_zero():
    proto = parse(RELU)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    assert list(works(proto, shapes={"x": (5,)})[1].inputs["shape"]) == ["[5]"]
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 0
    assert all(
        "fixed at 0" in repr(each) for each in (oxinb.load(proto), compared(proto), oxinb.place(proto, observe=False))
    )


def test_an_input_with_no_shape():
    proto = parse("g (float[] x) => (float[] y) { y = Relu(x) }")
    assert list(oxinb.load(proto).inputs["shape"]) == ["unknown"]
    assert list(works(proto, shapes={"x": (2, 3)})[1].inputs["shape"]) == ["[2, 3]"]


def test_a_scalar_takes_no_vector_and_a_wrong_output_shape_stops_nothing():
    proto = parse("g (float x) => (float[7] y) { y = Neg(x) }")
    works(proto)
    with pytest.raises(oxinb.OxinbError, match="'x'"):
        compared(proto, inputs=X)


@pytest.mark.parametrize(
    ("graph", "value", "expected"),
    [
        ("(string[1] x) => (string[1] y) { y = StringConcat(x, x) }", [b"a"], ["aa"]),
        ("(bool[1] x) => (bool[1] y) { y = Not(x) }", [True], [False]),
        ("(bfloat16[1] x) => (bfloat16[1] y) { y = Identity(x) }", [1.5], [1.5]),
        ("(float[1] x) => (float8e4m3fn[1] y) { y = Cast<to = 17>(x) }", [-1.0], [-1]),
        ("(seq(float[1]) x) => (seq(float[1]) y) { y = Identity(x) }", [[1.0], [2.0]], [[1], [2]]),
        (
            "(map(string, float) x) => (float[1, 2] y) "
            '{ y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x) }',
            {"b": 2.0},
            [[0, 2]],
        ),
        (
            "(float[1, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 4]>(x) }",
            [[0.25, 0.75]],
            [{3: 0.25, 4: 0.75}],
        ),
    ],
    ids=["string", "bool", "bfloat16", "float8", "sequence", "map", "zipmap"],
)
def test_unusual_types(graph, value, expected):
    proto = parse(f"g {graph}", 20, ', "ai.onnx.ml" : 3')
    works(proto)
    assert np.asarray(oxinb.Session(proto, "cpu").run({"x": value})["y"]).tolist() == expected


def with_functions(*bodies):
    head = '<domain: "my", opset_import: ["" : 17, "my" : 1]>'
    functions = " ".join(f"{head} F{i} (a) => (c) {{ {body} }}" for i, body in enumerate(bodies))
    graph = 'g (float[2] x) => (float[2] y) { ["one"] t = my.F0(x) ["two"] y = my.F0(t) }'
    return parse(f"{graph} {functions}", imports=', "my" : 1')


def test_local_functions_map_back_to_their_calls():
    nodes = works(with_functions("b = Sin(a) c = Cos(b)"))[0].nodes
    assert list(nodes["op"]) == ["Sin", "Cos"] * 2
    assert [name[:3] for name in nodes["name"]] == ["one", "one", "two", "two"]


def test_an_expanded_operator_is_no_fallback():
    assert works(parse(RELU.replace("Relu", "HardSwish"), 14))[0].counts["cpu"] == 0


@pytest.mark.parametrize("source", SOURCES)
def test_a_custom_operator_still_gives_a_placement_and_a_graph(tmp_path, source):
    proto = parse("g (float[2] x) => (float[2] y) { a = Relu(x) b = my.Own(a) y = Add(b, x) }", imports=', "my" : 1')
    placement = oxinb.place(proto, observe=None if source == "observed" else False)
    assert placement.source == "predicted" and "custom_ops=" in placement.summary
    assert list(placement.nodes["device"]) == ["directml", "cpu", "directml"]
    assert "Own" in placement.save_graph(tmp_path / "graph.svg").read_text("utf-8")
    with pytest.raises(oxinb.OxinbError, match=r"'my:Own'.*custom_ops="):
        compared(proto)
    works(parse(RELU.replace("Relu", "com.microsoft.Gelu"), imports=', "com.microsoft" : 1'))


@pytest.mark.slow
def test_a_custom_op_library(no_directml, monkeypatch):
    # Importing that package sets this variable, which would slow down every later child process.
    monkeypatch.setenv("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "upb")
    library = pytest.importorskip("onnxruntime_extensions").get_library_path()
    graph = "g (float[2] x) => (float[2] y) { n, p = ai.onnx.contrib.NegPos(x) y = Sub(p, n) }"
    proto = parse(graph, imports=', "ai.onnx.contrib" : 1')
    works(model := oxinb.load(proto, custom_ops=library))
    assert list(oxinb.Session(model, "cpu").run({"x": [-1.0, 2.0]})["y"]) == [1, 2]
    refused(oxinb.load(proto, custom_ops="no-such-library"), "no-such-library")


def test_a_model_with_no_cpu_baseline():
    proto = parse(RELU.replace("float", "int16"), 14)
    assert "The CPU cannot create a session" in oxinb.place(proto, observe=False).summary
    with pytest.raises(oxinb.OxinbError, match=r"CPU could not create a session.*Relu"):
        compared(proto)


def test_if_inside_loop():
    proto = parse("""g (float[1] x, int64 n) => (float[1] y) <bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] z) {
            d = Identity(c)
            z = If(c) <then_branch = t () => (float[1] r) { r = Sin(a) },
                       else_branch = e () => (float[1] r) { r = Cos(a) }>
        }> }""")
    graphs = works(proto)[0].nodes.set_index("op")["graph"]
    assert graphs["Sin"].endswith(":then_branch") and graphs["Cos"].endswith(":else_branch")


def nested_text(depth):
    body = "y0 = Neg(x)"
    for i in range(depth):
        other = f"else_branch = e () => (float[1] z{i}) {{ z{i} = Abs(x) }}"
        body = f"y{i + 1} = If(c) <then_branch = t () => (float[1] y{i}) {{ {body} }}, {other}>"
    return (
        f'<ir_version: 10, opset_import: ["" : 17]> g (float[1] x, bool c) => (float[1] y{depth}) {{ {body} }}'.encode()
    )


def test_limits_on_nesting_and_expansion():
    assert len(oxinb.load(nested_text(limits.MOST_NESTING)).nodes) == 2 * limits.MOST_NESTING + 1
    for depth in (limits.MOST_NESTING + 1, 60, 2000):
        refused(nested_text(depth), "nested too deeply; the limit is 30")
    refused(with_functions("c = my.F1(a)", "c = my.F0(a)"), "'F0' calls itself")
    refused(with_functions(*(f"c = my.F{i + 1}(a)" for i in range(500)), "c = Neg(a)"), "the limit is 100 ")
    doubling = (f"b = my.F{i + 1}(a) c = my.F{i + 1}(b)" for i in range(60))
    refused(with_functions(*doubling, "c = Neg(a)"), "expanded; the limit is 1,000,000")


def test_the_limit_on_inputs():
    with pytest.raises(oxinb.OxinbError, match="the limit is 4,294,967,296"):
        compared(parse(RELU.replace("[2]", "[a, b, c, d]")), shapes={"x": (10**6,) * 4})


def test_the_limits_on_files(tmp_path):
    with (tmp_path / "big.onnx").open("wb") as stream:
        stream.truncate(MOST_FILE_BYTES + 1)
    refused(tmp_path / "big.onnx", "external data")
    (tmp_path / "big.onnx").unlink()
    with zipfile.ZipFile(tmp_path / "run.oxinb", "w") as run:
        run.writestr("manifest.json", "{}")
        run.getinfo("manifest.json").file_size = limits.MOST_SAVED_BYTES + 1
    with pytest.raises(oxinb.OxinbError, match="unpacks to 2,147,483,649 bytes"):
        oxinb.load_run(tmp_path / "run.oxinb")


@pytest.mark.slow
def test_importing_loads_no_drawing_library():
    code = "import sys, oxinb; print(sorted({'matplotlib', 'ipywidgets'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b"[]"
