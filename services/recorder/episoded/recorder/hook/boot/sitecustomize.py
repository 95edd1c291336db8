"""Python runs this as the agent starts.

It loads the hook, removes this folder from the import paths, and then runs the agent's own `sitecustomize`, if any.
"""

import importlib.util
import os
import sys
from pathlib import Path


def _boot() -> None:
    here = Path(__file__).parent
    sys.path[:] = [entry for entry in sys.path if entry != str(here)]
    # Otherwise the agent's children would be recorded as the agent.
    others = [entry for entry in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if entry != str(here)]
    if others:
        os.environ["PYTHONPATH"] = os.pathsep.join(others)

    spec = importlib.util.spec_from_file_location("_episoded_hook", here.parent / "__init__.py")
    if spec and spec.loader:
        hook = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(hook)
        hook.install()

    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    _boot()
