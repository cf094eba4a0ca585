import json
import threading
import time

import numpy as np
import pytest
from support.arrays import assert_same_bits
from support.processes import mock_gpus, run_python

import isobit as ib

DATA = np.random.default_rng(0).standard_normal((64, 512), np.float32)


def counts(profile):
    return {row.name: row.count for row in profile.kernels}


def check_profile(device, path):
    @ib.kernel
    def doubled(x):
        for i, j in ib.grid(x.shape[0], x.shape[1]):
            x[i, j] = 2 * x[i, j]

    x, y = ib.asarray(DATA, device=device), ib.asarray(DATA, device=device)
    ib.eval(-x)
    start = time.perf_counter()
    with ib.profile() as p:
        for _ in range(3):
            ib.eval(ib.sum(ib.exp(x), axis=1))
        with ib.options(stream=ib.Stream(device)):
            doubled(y)
        ib.eval(y)
        unevaluated = ib.sin(x)
    ib.eval(unevaluated)
    assert counts(p) == {"exp_sum": 3, "doubled": 1}
    elapsed = time.perf_counter() - start
    assert_same_bits(y, 2 * DATA)

    rows = {row.name: row for row in p.kernels}
    assert [row.total for row in p.kernels] == sorted((row.total for row in p.kernels), reverse=True)
    assert sum(row.share for row in p.kernels) == pytest.approx(1)
    for row in p.kernels:
        assert row.device == device
        assert 0 < row.min <= row.mean <= row.max <= row.total < elapsed
        assert row.mean == pytest.approx(row.total / row.count)
    assert rows["exp_sum"].gigabytes_per_second == pytest.approx((DATA.nbytes + 64 * 4) / rows["exp_sum"].mean / 1e9)
    assert (rows["doubled"].compile > 0) != str(device).startswith("interp")

    heading, *lines = str(p).splitlines()
    assert " ".join(heading.split()) == "share total ms count min us mean us max us GB/s compile ms device kernel"
    assert [line.split()[-1] for line in lines] == list(rows)

    p.save_trace(path)
    events = json.loads(path.read_text())["traceEvents"]
    launches = [event for event in events if event.get("cat") == "kernel"]
    assert [event["name"] for event in launches[:3] + launches[-1:]] == ["exp_sum"] * 3 + ["doubled"]
    assert sum(event["dur"] for event in launches) == pytest.approx(1e6 * sum(row.total for row in p.kernels))
    assert all(event["ph"] == "X" and 0 <= event["ts"] <= 1e6 * elapsed for event in launches)
    assert launches[0]["ts"] < launches[1]["ts"] < launches[2]["ts"]
    assert any(event["name"] == "process_name" and str(device) in event["args"]["name"] for event in events)


def test_the_table_and_the_trace(device, tmp_path):
    check_profile(device, tmp_path / "trace.json")


@pytest.mark.parametrize("gpu", ["hip:1", "metal"])
def test_on_the_mocks(gpu, tmp_path):
    run_python(
        f"""
        from pathlib import Path
        from runtime import test_profile
        test_profile.check_profile({gpu!r}, Path({str(tmp_path / "trace.json")!r}))
        test_profile.test_many_launches({gpu!r})
    """,
        **mock_gpus(hip="gfx1100,gfx1100", metal="apple"),
    )


def test_many_launches(compiled_device):
    x = ib.asarray(DATA[0], device=compiled_device)
    with ib.profile() as p:
        for _ in range(2500):
            ib.eval(x + 1)
    assert counts(p) == {"add": 2500}


def test_profiles_nest_and_see_every_thread_and_device():
    x, y = ib.asarray(DATA), ib.asarray(DATA, device="interp")
    with ib.profile() as outer:
        ib.eval(-x)
        with ib.profile() as inner:
            thread = threading.Thread(target=ib.eval, args=[-y])
            thread.start()
            thread.join()
        ib.eval(-x)
        assert len(outer.kernels) == 2
    assert {(row.device.name, row.count) for row in outer.kernels} == {("cpu", 2), ("interp", 1)}
    assert counts(inner) == {"negative": 1}


def test_sorts_and_scatters_have_names():
    x = ib.asarray(DATA[0], device="interp-warp32")
    with ib.profile() as p:
        ib.eval(ib.sort(x), x[x > 0], x.at[ib.argsort(x) // 2].add(x))
    assert {"sort_network", "mask_count", "mask_move", "scatter"} <= set(counts(p))


def test_an_empty_profile_and_misuse(tmp_path):
    p = ib.profile()
    with pytest.raises(ValueError, match="has not been started"):
        p.save_trace(tmp_path / "trace.json")
    with pytest.raises(ZeroDivisionError), p:
        raise ZeroDivisionError
    ib.eval(ib.ones(3) + 1)
    assert p.kernels == []
    assert "no kernel was launched" in str(p)
    with pytest.raises(ValueError, match="used already"), p:
        pass
    with pytest.raises(FileNotFoundError):
        p.save_trace(tmp_path / "missing" / "trace.json")
    p.save_trace(str(tmp_path / "trace.json"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"traceEvents":[]}']
