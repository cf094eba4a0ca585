"""Where the checkout and its build are."""

from pathlib import Path

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent
BUILD = ROOT / "build/main"
