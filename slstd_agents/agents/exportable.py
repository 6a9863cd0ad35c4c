"""What the frozen policies share."""

import os
from typing import Any

lazy from slstd_agents.export import export_policy


class Exportable:
    def export(
        self: Any,
        path: str | os.PathLike[str],
        *,
        name: str | None = None,
        precision: str = "double",
    ) -> None:
        """Write a controller that needs nothing of ours: a C99 header (.h) or Python (.py).

        Args:
            name: Starts every identifier in a header. By default it is made from the file's name.
            precision: "double", or "single" for a header that computes in `float` alone.
        """
        export_policy(self, path, name=name, precision=precision)
