import pytest

import oxinb
from oxinb.backends.tables.target import load_target
from tests.helpers import parse

TABLE = 'operator,types,level\nAdd,"float32, float16",1.0\nConv2D,float32,1.1\n'
ROWS = [("Add", ("float32", "float16"), 1.0, None), ("Conv", ("float32",), 1.1, 2)]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "mine.csv").write_bytes(text.encode(encoding))
        return load_target(tmp_path / "mine.csv")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "Opérateurs, v2;;\r\n;;\r\n Operator ;DATA TYPES;Level\r\n add ;FLOAT, fp16;1\r\n;;\r\nCONV 2D;f32;1,1\r\n",
        "Op\tdtype\tFeature level\t\rAdd\tfp32/half\t1_0\t\rConv2d\ttensor(float)\t1.10\t\r",
        "sep=;\nname;onnx;types;level;spatial axes\nPlus;Add;float32 float16;1;\nMine;Conv;float32;1.1;2\n",
        '#;operator;types;level;notes\n1;Add;fp32 fp16;1,0E+00;"a,""b"\n# later\n2;Conv2D;fp32;1,1;\n',
        "operator,FP32,FP16,level\nAdd,yes,TRUE,1\nConv2D,Y,,1.1\nRelu,no,no,1\n",
        '[{"Op": "Add", "types": ["float", "fp16"], "level": 1}, {"Op": "Conv2D", "types": "float", "level": "1,1"}]',
        '{"types": "fp32", "operators": {"Add": {"types": "fp32 fp16", "level": 1}, "Conv2D": {"level": 1.1}}}',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text, encoding):
    assert [(row.op, row.types, row.level, row.spatial_axes) for row in read(text, encoding).rows] == ROWS


@pytest.mark.parametrize(
    "text",
    [
        "Add\nMul",
        "Operators\r\nadd\r\n\r\nMULTIPLY\r\n",
        "My own backend\nAdd;;\nMul;;\n",
        "Add, Mul",
        '"Add"\n"Mul"\n',
        "# mine\nAdd Mul\n",
        "operator,supported\nAdd,yes\nRelu,no\nMul,yes\n",
        '["Add", "Mul"]',
        '{"Add": true, "Relu": false, "Mul": null}',
        '{"name": "basic", "ops": ["Add", "ai.onnx::Mul"]}',
    ],
)
def test_a_list_of_names_assumes_float32(read, text):
    target = read(text)
    assert [(row.op, row.types) for row in target.rows] == [("Add", ("float32",)), ("Mul", ("float32",))]
    assert target.name == "mine.csv" and any("float32 is assumed" in note for note in target.notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Add\n\nMatMull\n", "line 3: 'MatMull' is not an ONNX operator. Did you mean 'MatMul'"),
        ("Sigmod\nAdd\n", "line 1.*Did you mean 'Sigmoid'"),
        ("Layer normalisaton\nAdd\n", "line 1.*Did you mean 'LayerNormalization'"),
        ("operator,types\nAdd,flaot32\n", "line 2.*Did you mean 'float32'"),
        ("operator,types\nAdd,int\n", "line 2: 'int' is not a type"),
        ("operator,typs\nAdd,int8\n", "line 1.*Did you mean 'types'"),
        ("operator,types,dtype\nAdd,int8,int8\n", "line 1.*mean the same"),
        ("operator,types\nAdd,float32,float16\n", "line 2.*quotation marks"),
        ("operator;level\nAdd;01. Jan\n", "line 2.*not a level"),
        ("operator,types\n,float32\n", "line 2.*name is missing"),
        ("operator,float16\nAdd,x\n", "line 2.*yes or no"),
        ('operator,notes\nAdd,"fast\nMul,slow\n', "line 2.*quotation mark"),
        ("Add\n#REF!\n", "line 2: '#REF!'"),
        ("Add;float32\n", "line 1.*header"),
        ('["Add",\n"Mul",\n]', "line [23].*not JSON"),
        ('["Add", "Rellu"]', "entry 2.*Did you mean 'Relu'"),
        ('{"Add": "int8", "Add": "int32"}', "twice"),
        ("", "no supported operator"),
        ("PK\3\4\0\0", "not a text file"),
        pytest.param("Add\n" * 300_000, "too large", id="large"),
    ],
)
def test_a_wrong_file_gets_the_place_and_the_fix(read, text, message):
    with pytest.raises(oxinb.OxinbError, match=message):
        read(text)


def test_what_was_not_understood_is_said(read):
    notes = " ".join(read("operator,owner\ncom.microsoft.BiasGelo,me\n").notes)
    assert "'owner'" in notes and "Did you mean 'com.microsoft.BiasGelu'" in notes


def test_a_file_routes_by_row_and_level(read, tmp_path):
    model = parse("""g (float[2] x, float16[2] h, bool[2] c) => (float[2] y) {
        y = Add(x, x)  z = Add(h, h)  w = Where(c, x, x)  i = Cast<to=7>(x) }""")
    read("operator,types,level\nAdd,float32,1\nAdd,float16,2.1\nWhere,float32,1\nCast,float32,1\n")
    for suffix, second in (("", ""), ("@2", "level")):
        assert list(oxinb.place(model, target=f"{tmp_path}/mine.csv{suffix}").nodes["reason"]) == [
            "",
            second,
            "",
            "type",
        ]
