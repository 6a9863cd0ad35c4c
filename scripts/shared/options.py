"""Command lines."""

import argparse

from threadpoolctl import threadpool_limits


def new_parser(docstring):
    return argparse.ArgumentParser(
        description=docstring, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def run_sections(docstring, *functions):
    """Call the functions that the command line names, or else all, with BLAS on one thread."""
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)

    sections, parser = {f.__name__: f for f in functions}, new_parser(docstring)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    names = parser.parse_args().sections
    if unknown := set(names) - set(sections):
        parser.error(f"there is no section {min(unknown)!r}; choose from {', '.join(sections)}")
    with threadpool_limits(1):
        for name in names or sections:
            sections[name]()
            print()
