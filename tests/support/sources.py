"""Source code that a test has as text."""

import linecache
import re

from .paths import ROOT


def examples_in(page, language="python"):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def compiled(source, name, **names):
    """Defines functions from text that `inspect` can find again."""
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), names)
    return names
