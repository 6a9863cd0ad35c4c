"""A policy as a C99 header."""

import hashlib
import math
import re
from string import Template

import numpy as np

from slstd_agents.export.controller import write_controller
from slstd_agents.export.program import Program, Syntax
from slstd_agents.export.text import legend, number_lines
from slstd_agents.models.acting import Acting
from slstd_agents.spaces import ActionCodec

# An int may have only 16 bits on a microcontroller, so indices are long.
_C = Syntax(
    loop="for (long {index} = 0; {index} < {count}; {index}++) {{",
    when="if ({}) {{",
    either="{} || {}",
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
#define ${NAME}_ACTION_SIZE $action_size
$action_count
$arrays

static inline double ${name}_clip(double value, double low, double high) {
    return value < low ? low : (value > high ? high : value);
}

static inline int ${name}_evaluate(const double *obs, double *values) {
$evaluate
    return 0;
}

$functions
/* How many numbers of `obs` lie far outside the training data, or -1 if that is not known. */
static inline int ${name}_far_readings(const double *obs) {
$far_readings
}

#endif
""")
_CHOOSE = Template("""\
/* Writes the best action and returns its index. `mask` $mask_rule.
 * Returns -1 and writes nothing if `obs` is not finite, has a discrete value outside its space,
 * or if no action is allowed. */
static inline int ${name}_act(const double *obs, const unsigned char *mask, $action_type *action) {
    double values[${NAME}_ACTION_COUNT];
    if (${refuse_mask}${name}_evaluate(obs, values) < 0) {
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
""")
_Q_VALUES = Template("""
/* Writes each action's value in reward units and returns 0, or returns -1 for an invalid `obs`. */
static inline int ${name}_q_values(const double *obs, double *values) {
    if (${name}_evaluate(obs, values) < 0) {
        return -1;
    }
$convert
    return 0;
}
""")
_CONTROL = Template("""\
/* Writes the action and returns 0. `mask` must be NULL. Returns -1 and writes nothing if `obs` is
 * not finite or has a discrete value outside its space. */
static inline int ${name}_act(const double *obs, const unsigned char *mask, double *action) {
    double values[${NAME}_ACTION_SIZE];
    if (mask != NULL || ${name}_evaluate(obs, values) < 0) {
        return -1;
    }
    for (long i = 0; i < ${NAME}_ACTION_SIZE; i++) {
        if (!isfinite(values[i])) {
            return -1;
        }
    }
    for (long i = 0; i < ${NAME}_ACTION_SIZE; i++) {
        action[i] = values[i];
    }
    return 0;
}
""")


def c_header(policy: Acting, name: str, single: bool) -> str:
    program, upper = Program(_C, f"{name}_", single), name.upper()
    controller = write_controller(program, policy)
    codec, takes_masks = controller.codec, controller.convert is not None
    arrays = [
        _array("double" if array.dtype.kind == "f" else "long", constant, array)
        for constant, array in program.constants.items()
    ]
    action_type, action_count, templates = "double", "", [_CONTROL]
    if isinstance(codec, ActionCodec):
        actions = codec.table
        if actions.dtype.kind != "f":
            actions = actions.astype(np.int64)
            action_type = "int" if np.abs(actions).max() < 2**15 else "long long"
        arrays.append(_array(action_type, f"{upper}_ACTIONS", actions))
        action_count = f"#define {upper}_ACTION_COUNT {codec.n}\n"
        templates = [_CHOOSE, _Q_VALUES] if takes_masks else [_CHOOSE]
    fields = controller._asdict() | {
        "name": name,
        "NAME": upper,
        "arrays": "\n".join(arrays),
        "stack": f"{(4 if single else 8) * (program.scratch_size + controller.value_count):,}",
        "observation_size": policy.observation_codec.size,
        "action_size": math.prod(policy.action_space.shape or ()),
        "action_count": action_count,
        "action_type": action_type,
        "observed": " && ".join(controller.observed_flags) or "1",
        "mask_rule": "is NULL, or nonzero for each allowed action"
        if takes_masks
        else "must be NULL",
        "refuse_mask": "" if takes_masks else "mask != NULL || ",
    }
    functions = "".join(template.substitute(fields) for template in templates)
    code = _HEADER.safe_substitute(fields, functions=functions)
    code = _in_single_precision(code) if single else code
    # Two controllers of one name must clash when compiled, and not hide one another.
    digest = hashlib.sha256(code.encode()).hexdigest()
    return Template(code).substitute(
        guard=f"{upper}_{digest[:8].upper()}_H",
        legend="\n".join(f" * {line}".rstrip() for line in legend(policy, controller)),
    )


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
