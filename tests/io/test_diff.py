"""`isobit diff`, on logs that are written here, without PyTorch."""

import gc
import json
import tracemalloc

import pytest
from support.processes import run_command, start_python

from isobit._diff import command, log, pairing


def value(bits, origin=0):
    return log.Value("float32", (3,), f"{bits:016x}", origin=origin)


def chain(names, changed_from=None):
    """Ops of which each reads the one before. Results are other ones from some op on."""
    ops, bits = [], 0
    for number, name in enumerate(names, 1):
        result = number + (2**40 if changed_from and number >= changed_from else 0)
        place = log.Place("blocks.0", "Block", f"model.py:{name}")
        ops.append(log.Op(number, name, "cpu", place, {}, {"self": value(bits, number - 1)}, {"out": value(result)}))
        bits = result
    return ops


def text_of(ops):
    return log.header_line({}) + "".join(map(log.op_line, ops)) + log.end_line(len(ops), "")


NAMES = ["aten.mm", "aten.add", "aten.gelu", "aten.mul", "aten.sum", "aten.exp"]
GOOD = text_of(chain(NAMES))
LINES = GOOD.splitlines(keepends=True)


@pytest.fixture
def diff(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(a, b):
        for name, text in (("a.log", a), ("b.log", b)):
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return command.run(["a.log", "b.log"]), *capsys.readouterr()

    return run


def test_equal_logs_agree(diff):
    assert diff(GOOD, GOOD) == (0, "The runs agree in 6 ops.\n", "")


def test_the_report_names_the_first_op_whose_results_differ(diff):
    assert diff(GOOD, text_of(chain(NAMES, changed_from=3))) == (
        1,
        "aten.gelu is the first op whose inputs agree and whose results differ.\n"
        "  op      3\n"
        "  module  blocks.0 (Block)\n"
        "  line    model.py:aten.gelu\n"
        "  input   self: float32[3]\n"
        "  result  out: float32[3]\n",
        "",
    )


def test_a_run_that_ends_early_differs(diff):
    status, report, _ = diff(GOOD, text_of(chain(NAMES[:4])))
    assert status == 1
    assert "a.log takes aten.sum, aten.exp." in report
    assert "b.log ends here." in report


def test_runs_that_never_meet_again_differ(diff):
    count = 2 * pairing.LONGEST_DETOUR
    status, report, _ = diff(*(text_of(chain(["aten.mm"] + [name] * count)) for name in ("aten.sin", "aten.cos")))
    assert status == 1
    assert report.startswith("The runs take different ops")


def test_a_log_may_pass_through_a_windows_editor(diff):
    assert diff(GOOD, "\ufeff" + GOOD.replace("\n", "\r\n") + "\r\n")[0] == 0


def with_op(**fields):
    return "".join([*LINES[:2], json.dumps(json.loads(LINES[2]) | fields) + "\n", *LINES[3:]])


def with_result(**fields):
    return with_op(results={"out": {"dtype": "float32", "shape": [3], "fingerprint": "0" * 16} | fields})


FAULTS = {
    "empty": ("", "b.log is empty"),
    "text": ("step 1: loss 2.5\n", "b.log is not a log"),
    "other JSON": ('{"loss": 2.5}\n', "b.log is not a log"),
    "a list": ("[1, 2]\n", "b.log is not a log"),
    "binary": (bytes(range(255, -1, -1)) * 100, "b.log is not a log"),
    "newer": (GOOD.replace('"version":1', '"version":2'), "format version 2, and this isobit reads 1; upgrade"),
    "no end": ("".join(LINES[:-1]), "b.log is truncated after op 6"),
    "cut in a line": ("".join(LINES[:4])[:-20], "b.log is truncated after op 2"),
    "a lost line": ("".join(LINES[:2] + LINES[3:]), "damaged in line 3 (op 3 follows op 1)"),
    "a lost last op": ("".join(LINES[:-2] + LINES[-1:]), "it counts 6 ops, and the log has 5"),
    "two logs": (GOOD + GOOD, "more follows the log's end"),
    "a wrong type": (with_op(scalars=[1]), "damaged in line 3"),
    "a short fingerprint": (with_result(fingerprint="00"), "16 hex digits"),
    "too few slices": (with_result(axes=1, slices="AAAAAAAAAAA="), "1 slices do not fit the shape (3,)"),
    "no axes": (with_result(slices=""), "it lacks 'axes'"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_log_is_a_clear_error(fault, diff):
    text, message = FAULTS[fault]
    status, report, error = diff(GOOD, text)
    assert (status, report) == (2, "")
    assert message in error


def test_a_log_that_is_cut_anywhere_is_an_error(diff):
    short = text_of(chain(NAMES[:1]))
    assert {diff(short, short[:size])[0] for size in range(len(short) - 2, 0, -7)} == {2}


def test_a_difference_before_the_cut_is_still_reported(diff):
    status, report, error = diff(GOOD, text_of(chain(NAMES, changed_from=2))[:-40])
    assert status == 2
    assert report.startswith("aten.add is the first op")
    assert "truncated" in error


def test_memory_does_not_grow_with_logs_that_agree(tmp_path):
    peaks = []
    for repeats in (100, 1000):
        path = tmp_path / "a.log"
        path.write_text(text_of(chain(NAMES * repeats)))
        # Python's lists of free objects count in the peak. Each run starts with none, and fills them.
        gc.collect()
        tracemalloc.start()
        assert command.run([str(path)] * 2) == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]


def test_the_command_needs_no_pytorch(tmp_path):
    (tmp_path / "a.log").write_text(GOOD)
    (tmp_path / "b.log").write_text(text_of(chain(NAMES, changed_from=3)))
    code = "import sys; sys.modules['torch'] = None; from isobit.__main__ import main; sys.exit(main())"
    process = start_python("-c", code, "diff", tmp_path / "a.log", tmp_path / "b.log")
    assert (process.returncode, process.stderr) == (1, "")
    assert process.stdout.startswith("aten.gelu is the first op")


def test_the_usage_and_a_missing_file(tmp_path, capsys):
    assert "isobit diff A B" in run_command("--help").stdout
    assert command.run([str(tmp_path / "absent.log")] * 2) == 2
    assert "absent.log" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="2"):
        command.run(["only.log"])
