"""Draws a sequence from a seed. The model runs along, and turns down the statements that make no sense."""

import random
from dataclasses import dataclass

from . import model
from .moves import MOVES, create, define_a_compiled_function
from .run import Setting, Step, predict

# Small arrays are quick. In the others an element is copied and not viewed, and pending results give way.
SHAPES = [(3, 2), (3, 2), (4, 4), (4, 4), (2, 1), (70, 2), (66, 32)]


@dataclass
class Sequence:
    setting: Setting
    steps: list[Step]
    #: The names of the moves that made them.
    moves: set[str]


class Draft:
    def __init__(self, seed, setting):
        self.rng, self.setting = random.Random(seed), setting
        self.shape = self.rng.choice(SHAPES)
        self.steps, self.moves, self.drawn, self.chosen, self.count = [], set(), [], {}, 0
        self.names = model.start(setting.is_host)
        # Leaving some moves out lets the others meet more often.
        self.weights = {
            move: weight * self.rng.choice([0, 1, 1, 3])
            for move, (weight, needs) in MOVES.items()
            if needs is None or needs in setting.abilities
        }

    def number(self):
        return self.rng.randint(1, 9)

    def new(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def has(self, letter):
        return [name for name in self.names if name[0] == letter and name[1:].isdigit()]

    def old(self, letter, prefers=None):
        names = self.has(letter)
        model.require_specified(names)
        return self.rng.choice((prefers and [name for name in names if prefers(self.names[name])]) or names)

    def again(self, purpose, draw):
        """Mostly the name that was last drawn for this purpose."""
        if self.chosen.get(purpose) not in self.names or self.rng.random() < 0.3:
            self.chosen[purpose] = draw()
        return self.chosen[purpose]

    def shape_of(self, name):
        return self.names[name].shape

    def alike(self, name):
        return self.old("x", prefers=lambda other: other.shape == self.shape_of(name))

    def scalar(self):
        return self.old("s") if self.has("s") and self.rng.random() < 0.4 else self.number()

    def operand(self, name):
        return self.alike(name) if self.rng.random() < 0.6 else self.scalar()

    def draw_among(self, moves):
        moves = [move for move in moves if move in self.weights]
        move = self.rng.choices(moves, [self.weights[move] + 0.01 for move in moves])[0]
        self.drawn.append(move.__name__)
        return move(self)

    def add(self, moves):
        self.drawn = []
        try:
            text = self.draw_among(moves)
        except model.Unspecified:
            return
        if step := predict(text, self.names):
            self.steps.append(step)
            self.moves.update(self.drawn)
            return
        # It may have been half done.
        self.names = model.start(self.setting.is_host)
        for step in self.steps:
            predict(step.text, self.names)


def generate(seed, device):
    draft = Draft(seed, Setting.of(device, seed))
    for _ in range(2):
        draft.add([create])
    if draft.rng.random() < 0.6:
        draft.add([define_a_compiled_function])
    for _ in range(draft.rng.randint(4, 24)):
        draft.add(MOVES)
    return Sequence(draft.setting, [*draft.steps, *Step.closing(draft.names)], draft.moves)
