"""Exact answers for small finite problems, after Schoknecht (2002), whose equations are cited.

`solve` and `solve_env` say what each linear policy-evaluation method converges to.
`optimal` and `expected_return` are yardsticks for agents on environments that give their model.
"""

from slstd_agents.analysis.chains import solve
from slstd_agents.analysis.results import Analysis, Optimum, Solution
from slstd_agents.analysis.toy_text import expected_return, optimal, solve_env

__all__ = ["Analysis", "Optimum", "Solution", "expected_return", "optimal", "solve", "solve_env"]
