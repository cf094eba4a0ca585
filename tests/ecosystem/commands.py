import os
import subprocess


def run(*words, cwd=None, **environment):
    """What a command prints, once it has ended well."""
    settings = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    process = subprocess.run(list(map(str, words)), cwd=cwd, env=settings, capture_output=True, text=True, timeout=1800)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout
