"""A policy as one C header or one Python file that needs nothing of ours.

`controller` writes what a policy computes into a `program`, in either language, with the help of
`readings`, `arithmetic` and `planning`, and `memory` writes what goes around one that remembers.
`c_header` and `python_file` give that language's syntax, and the file around the code.
"""

import os
import re
from pathlib import Path

from slstd_agents.export.c_header import c_header
from slstd_agents.export.python_file import python_file
from slstd_agents.models.acting import Acting
from slstd_agents.persistence.files import replacing


def export_policy(
    policy: Acting,
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    precision: str = "double",
) -> None:
    """The work of `Exportable.export`, which describes the arguments."""
    file = Path(path)
    suffix = file.suffix.lower()
    if suffix not in (".h", ".py"):
        raise ValueError(f"cannot export to {path}: end its name in .h for C, or .py for Python")
    if precision not in ("double", "single"):
        raise ValueError(f'precision must be "double" or "single"; got {precision!r}')
    single = precision == "single"
    if single and suffix == ".py":
        raise ValueError("Python computes in double precision: export to a .h file for single")
    if name is None:
        name = "_".join(re.findall("[A-Za-z0-9]+", file.stem))
        name = name if name[:1].isalpha() else f"policy_{name}".rstrip("_")
    elif not (isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)):
        raise ValueError(
            f"name must be an ASCII letter followed by letters, digits or _; got {name!r}"
        )
    text = c_header(policy, name, single) if suffix == ".h" else python_file(policy, name)
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="ascii", newline="\n")
