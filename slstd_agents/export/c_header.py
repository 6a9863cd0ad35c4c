"""A policy as a C99 header."""

import hashlib
import re
from string import Template

import numpy as np

from slstd_agents.export import readings
from slstd_agents.export.arithmetic import function_bodies, observed_flags
from slstd_agents.export.program import Program, Syntax
from slstd_agents.export.text import legend, number_lines
from slstd_agents.models.action_values import ActionValued

# An int may have only 16 bits on a microcontroller, so indices are long.
_C = Syntax(
    loop="for (long {index} = 0; {index} < {count}; {index}++) {{",
    when="if ({}) {{",
    block_end=["}"],
    statement="{};",
    variable="{c_type} {assignment}",
    zeros="double {name}[{size}] = {{0}}",
    to_index="(long)({})",
    refuse="return -1",
    no_range="(void)obs;\n    return -1",
)
_HEADER = Template("""\
/* $name: a greedy controller exported by slstd. C99 or C++; link with -lm.
 *
 *     double obs[${NAME}_OBSERVATION_SIZE] = {...};
 *     $action_type action[${NAME}_ACTION_SIZE];
 *     if (${name}_act(obs, NULL, action) < 0) { ...there is no action... }
 *
 * It allocates nothing and keeps no state. Arrays on the stack take $stack bytes.
 *
$legend
 */
#ifndef $guard
#define $guard

#include <math.h>
#include <stddef.h>

#define ${NAME}_OBSERVATION_SIZE $observation_size
#define ${NAME}_ACTION_COUNT $action_count
#define ${NAME}_ACTION_SIZE $action_size

$arrays

static inline double ${name}_clip(double value, double low, double high) {
    return value < low ? low : (value > high ? high : value);
}

static inline int ${name}_evaluate(const double *obs, double *values) {
$evaluate
    return 0;
}

/* Writes the best action and returns its index. `mask` is NULL, or nonzero for each allowed action.
 * Returns -1 and writes nothing if `obs` is not finite, has a discrete value outside its space,
 * or if no action is allowed. */
static inline int ${name}_act(const double *obs, const unsigned char *mask, $action_type *action) {
    double values[${NAME}_ACTION_COUNT];
    if (${name}_evaluate(obs, values) < 0) {
        return -1;
    }
    long best = -1;
    for (long i = 0; i < ${NAME}_ACTION_COUNT; i++) {
        if (mask == NULL ? $observed : mask[i] != 0) {
            if (!isfinite(values[i])) {
                return -1;
            }
            best = best < 0 || values[i] > values[best] ? i : best;
        }
    }
    for (long i = 0; best >= 0 && i < ${NAME}_ACTION_SIZE; i++) {
        action[i] = ${NAME}_ACTIONS[best * ${NAME}_ACTION_SIZE + i];
    }
    return (int)best;
}

/* Writes each action's value in reward units and returns 0, or returns -1 for an invalid `obs`. */
static inline int ${name}_q_values(const double *obs, double *values) {
    if (${name}_evaluate(obs, values) < 0) {
        return -1;
    }
$convert
    return 0;
}

/* How many numbers of `obs` lie far outside the training data, or -1 if that is not known. */
static inline int ${name}_far_readings(const double *obs) {
$far_readings
}

#endif
""")


def c_header(policy: ActionValued, name: str, single: bool) -> str:
    actions, upper = policy.actions, name.upper()
    if actions.dtype.kind == "f":
        action_type = "double"
    else:
        actions = actions.astype(np.int64)
        action_type = "int" if np.abs(actions).max() < 2**15 else "long long"
    program = Program(_C, f"{name}_", single)
    bodies = function_bodies(program, policy)
    bodies["observed"] = " && ".join(observed_flags(program, policy)) or "1"
    bodies["far_readings"] = readings.far_readings_body(program, policy)
    arrays = [
        _array("double" if array.dtype.kind == "f" else "long", constant, array)
        for constant, array in program.constants.items()
    ]
    arrays.append(_array(action_type, f"{upper}_ACTIONS", actions))
    # Two controllers of one name must clash when compiled, and not hide one another.
    digest = hashlib.sha256("".join([*arrays, *bodies.values(), str(single)]).encode()).hexdigest()
    code = _HEADER.safe_substitute(
        bodies,
        name=name,
        NAME=upper,
        guard=f"{upper}_{digest[:8].upper()}_H",
        stack=f"{(4 if single else 8) * (program.scratch_size + len(actions)):,}",
        observation_size=policy.observation_codec.size,
        action_count=len(actions),
        action_size=actions[0].size,
        action_type=action_type,
        arrays="\n".join(arrays),
    )
    comment = "\n".join(f" * {line}".rstrip() for line in legend(policy))
    return (_in_single_precision(code) if single else code).replace("$legend", comment)


def _in_single_precision(code: str) -> str:
    """Respells the type, the maths library's functions and the literals. Any one of them left as
    it was would make C promote the arithmetic around it to double."""
    code = re.sub(r"\bdouble(?= [*\w])", "float", code)
    code = re.sub(r"\b(cos|exp|floor|sqrt|tanh)\(", r"\1f(", code)
    return re.sub(r"(?<![\w.])\d+(\.\d+(e[-+]\d+)?|e[-+]\d+)", _float_literal, code)


def _float_literal(double: re.Match[str]) -> str:
    if float(double[0]) > float(np.finfo(np.float32).max):
        raise ValueError(
            "cannot export this policy in single precision: its parameters are too large for a "
            'float. Use precision="double".'
        )
    return f"{float(np.format_float_scientific(np.float32(double[0])))}f"


def _array(c_type: str, name: str, values: np.ndarray) -> str:
    return f"static const {c_type} {name}[{values.size}] = {{\n{number_lines(values)}\n}};"
