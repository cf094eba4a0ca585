"""NamedTuples, dataclasses and other objects as a kernel's arguments, and kernels as methods."""

import copy
import dataclasses
import inspect
import multiprocessing
import pickle
import types
from typing import NamedTuple

import numpy as np
import pytest
from oracles import reference
from support.arrays import assert_same_bits

import isobit as ib
from isobit._frontend.versions import Version


class Settings(NamedTuple):
    dt: float
    repeats: int = 2

    @property
    def half(self):
        return self.dt / 2


class State(NamedTuple):
    x: ib.Array
    v: ib.Array


@dataclasses.dataclass(slots=True)
class World:
    state: State
    settings: Settings


class Simulation:
    gravity = -2.0

    def __init__(self, device=None):
        self.x, self.v = ib.zeros(3, device=device), ib.ones(3, device=device)
        self.dt, self.is_heavy = 0.5, False
        self.unused = ib.zeros(1, dtype=ib.float64, device="interp")
        self.log = []

    def pull(self, i):
        return self.gravity * i if self.is_heavy else 0.0

    @property
    def size(self):
        return len(self.x)

    @ib.kernel
    def reach(self):
        return self.dt * self.v[0]

    @ib.kernel
    def drift(self, i):
        self.x[i] += self.dt * self.v[i]

    @ib.kernel
    def step(self, kick: float = 0.0):
        for i in range(self.size):
            self.v[i] += self.pull(i) + kick
            self.drift(i)
        return self.size * 0.1


@ib.kernel
def advance(world):
    x, v = world.state
    for i in range(len(x)):
        for _ in range(world.settings.repeats):
            x[i] += world.settings.half * v[i]


@pytest.fixture
def recordings(monkeypatch):
    """Has an item for each time that a kernel has been recorded."""
    seen, record = [], Version._record
    monkeypatch.setattr(Version, "_record", lambda *given: seen.append(None) or record(*given))
    return seen


def test_fields_are_passed_at_run_time(device, recordings):
    world = World(State(ib.zeros(2, device=device), ib.ones(2, device=device)), Settings(1.0))
    advance(world)
    recordings.clear()
    world.settings, world.state = Settings(0.5, 4), world.state._replace(v=world.state.v * 3)
    advance(world)
    assert (world.state.x.tolist(), recordings) == ([4, 4], [])


def test_a_method_sees_each_change_to_its_object(device, recordings, monkeypatch):
    sim = Simulation(device)
    # The float64 array that it does not read has no say in its precision.
    assert sim.step().dtype == ib.float32
    recordings.clear()
    sim.dt, sim.v = 2.0, sim.v * 2
    sim.log.append("changed")
    sim.step(1.0)
    Simulation(device).step(1.0)
    assert (sim.x.tolist(), recordings) == ([6.5] * 3, [])

    sim.is_heavy = True
    sim.step()
    assert sim.v.tolist() == [3, 1, -1]
    monkeypatch.setattr(Simulation, "gravity", 1.0)
    sim.step()
    assert sim.v.tolist() == [3, 2, 1]
    monkeypatch.setattr(Simulation, "pull", lambda self, i: 10.0)
    sim.step()
    assert sim.v.tolist() == [13, 12, 11]
    sim.pull = lambda i: -10.0
    Simulation.step(sim)
    assert sim.v.tolist() == [3, 2, 1]
    assert "parallel" in sim.step.explain()


def test_a_compiled_function_follows_a_methods_object():
    sim = Simulation()
    reach = ib.compile(lambda: sim.reach())
    for dt in (1.0, 1.0, 3.0, 3.0):
        sim.dt = dt
        sim.v += 1
        assert reach().item() == dt * sim.v[0].item()


def test_a_number_is_a_constant_only_where_it_must_be(recordings):
    @ib.kernel
    def fill(settings, x):
        for k in ib.unrolled(range(settings.repeats)):
            x[k] = settings.dt

    x = ib.zeros(3)
    fill(Settings(1.0, 3), x)
    fill(Settings(2.0, 2), x)
    recordings.clear()
    fill(Settings(3.0, 2), x)
    assert (x.tolist(), recordings) == ([3, 3, 1], [])


def test_a_setting_that_chooses_a_loop_leaves_it_at_the_top_level():
    @ib.kernel
    def total(settings, x):
        result = 0.0
        if settings.repeats == 2:
            for i in range(len(x)):
                result += x[i]
        return result

    x = np.random.default_rng(0).normal(size=1000).astype(np.float32)
    assert_same_bits(total(Settings(0.0), ib.asarray(x)), reference.tree_sum(x))
    assert total(Settings(0.0, 3), ib.asarray(x)).item() == 0


def test_two_ways_to_one_array_lead_to_the_same_elements():
    @ib.kernel
    def chain(owner):
        for i in range(1, 4):
            owner.parts["new"][i] = owner.me.old[0][i - 1] + 1

    x = ib.zeros(4)
    owner = types.SimpleNamespace(old=[x], parts={"new": x})
    owner.me = owner
    chain(owner)
    assert x.tolist() == [0, 1, 2, 3]
    owner.old = [ib.zeros(4)]
    chain(owner)
    assert x.tolist() == [0, 1, 1, 1]


def test_a_store_that_would_be_lost_is_refused():
    @dataclasses.dataclass
    class Holder:
        x: ib.Array

    class Slicer:
        def __getattr__(self, name):
            return rows[0]

    @ib.kernel
    def poke(holder):
        holder.x[0] = 1

    rows = ib.zeros((2, 2))
    with pytest.raises(TypeError, match="poke"):
        poke(State(rows[0], rows))
    with pytest.raises(TypeError, match="poke"):
        poke(Holder(rows[0]))
    with pytest.raises(TypeError, match="new array each time"):
        poke(Slicer())


def test_a_kernel_returns_what_it_builds():
    @ib.kernel
    def build(x):
        return World(State(x, ib.ones_like(x)), Settings(x[1])), None, x.shape

    world, nothing, shape = build(ib.arange(2.0))
    assert (world.state.v.tolist(), world.settings.dt.item(), nothing, shape[0].item()) == ([1, 1], 1, None, 2)
    assert type(world.settings) is Settings


def test_the_form_of_a_result_may_follow_the_dtype():
    @ib.kernel
    def either(x):
        return (x[0],) if x.dtype == ib.int64 else x[0]

    for _ in range(2):
        assert [type(either(x)) for x in (ib.arange(1), ib.zeros(1))] == [tuple, ib.Array]


def undecorated(x):
    return x[0] + 1


def test_kernels_pickle_and_copy_like_functions():
    for kernel in (advance, Simulation.step):
        assert pickle.loads(pickle.dumps(kernel)) is copy.deepcopy(kernel) is kernel
    assert pickle.loads(pickle.dumps(ib.kernel(undecorated)))(ib.ones(1)).item() == 2
    sim = Simulation()
    for step in (pickle.loads(pickle.dumps(sim.step)), copy.deepcopy(sim.step)):
        step()
        assert (step.__self__.x.tolist(), sim.x.tolist()) == ([0.5] * 3, [0] * 3)


@pytest.mark.slow
def test_a_kernel_runs_in_a_spawned_process():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(ib.kernel(undecorated), (ib.ones(1),)).item() == 2


def test_a_kernel_has_its_functions_signature():
    assert str(inspect.signature(Simulation.step)) == "(self, kick: float = 0.0)"
    assert str(inspect.signature(Simulation().step)) == "(kick: float = 0.0)"


class Holder:
    def __init__(self, x):
        self.x = x


@dataclasses.dataclass
class Held:
    x: ib.Array


@ib.kernel
def set_first(state):
    state.x[0] = 5


@pytest.mark.parametrize("kind", [Holder, Held, types.SimpleNamespace])
def test_a_store_to_a_slice_in_a_temporary_object_is_refused(kind):
    x = ib.zeros((2, 2))
    with pytest.raises(TypeError, match="temporary"):
        set_first(kind(x=x[0]))
    kept = kind(x=x[0])
    set_first(kept)
    assert kept.x.tolist() == [5, 0]


class Stepper(Holder):
    @ib.kernel
    def step(self):
        self.x[0] += 5
        return self.x[0]


def test_a_store_to_a_slice_in_a_temporary_owner_is_refused():
    x = ib.zeros((2, 2))
    with pytest.raises(TypeError, match="temporary"):
        Stepper(x[0]).step()
    kept, step = Stepper(x[0]), Stepper(x[0]).step
    kept.step()
    step()
    assert [kept.step().item(), step().item(), Stepper(ib.zeros(2)).step().item()] == [10, 10, 5]
