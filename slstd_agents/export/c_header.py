"""A policy as a C99 header."""

import hashlib
import math
import re
from string import Template
from typing import Any

import numpy as np

from slstd_agents.export.controller import Controller, write_controller
from slstd_agents.export.memory import Remembers, write_memory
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
$usage Arrays on the stack take $stack bytes.
 *
$legend
 */
#ifndef $guard
#define $guard

#include <math.h>
#include <stddef.h>

$inner#define ${NAME}_OBSERVATION_SIZE $observation_size
#define ${NAME}_ACTION_SIZE $action_size
$action_count
$arrays

$clip
$functions
/* How many numbers of `obs` lie far outside the training data, or -1 if that is not known. */
static inline int ${name}_far_readings(const double *obs) {
$far_readings
}

#endif
""")
_USAGE = Template("""\
 *     double obs[${NAME}_OBSERVATION_SIZE] = {...};
 *     $action_type action[${NAME}_ACTION_SIZE];
 *     if (${name}_act(obs, NULL, action) < 0) { ...there is no action... }
 *
 * It allocates nothing and keeps no state.""")
_CLIP = Template("""\
static inline double ${name}_clip(double value, double low, double high) {
    return value < low ? low : (value > high ? high : value);
}
""")
_EVALUATE = Template("""\
static inline int ${name}_evaluate(const double *obs, double *values) {
$evaluate
    return 0;
}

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
_MEMORY_USAGE = Template("""\
 *     ${name}_state state;
 *     ${name}_reset(&state, NULL);  // or where the actuators stand
 *     ...and at each step:
 *     double obs[${NAME}_OBSERVATION_SIZE] = {...};
 *     $action_type action[${NAME}_ACTION_SIZE];
 *     if (${name}_act(&state, obs, NULL, action) < 0) { ...there is no action... }
 *
 * It remembers $steps, in `state` alone. It allocates nothing.
 *""")
_INNER = Template("""\
/* The memoryless controller inside, whose observation is a remembered state. */
#define ${NAME}_ACTION_SIZE $action_size
$action_count
$arrays

$clip
$functions
""")
_MEMORY = Template("""\
/* All zeros is the start of an episode. */
typedef struct {
    double past[$past_size];
} ${name}_state;

static inline int ${name}_recall(const double *past, const double *obs, double *now) {
$recall
    return 0;
}

/* Starts an episode. `action` is where the actuators stand, or NULL to have that estimated.
 * Returns 0, or -1 and changes nothing if `action` is not finite or is no discrete action. */
static inline int ${name}_reset(${name}_state *state, const $action_type *action) {
    double *past = state->past;
    if (action == NULL) {
        for (long i = 0; i < $past_size; i++) {
            past[i] = 0.0;
        }
        return 0;
    }
$read_action
$position
    return 0;
}

/* Writes this step's action and moves `state` on. Call it once a step, and apply the action.
 * `mask` $mask_rule. Returns -1 and changes nothing if `obs` is
 * not finite, has a discrete value outside its space, or if no action is allowed. */
static inline int ${name}_act(
    ${name}_state *state, const double *obs, const unsigned char *mask, $action_type *action
) {
    double *past = state->past;
    double now[$state_size];
    if (${name}_recall(past, obs, now) < 0) {
        return -1;
    }
    int result = ${name}_inner_act(now, mask, action);
    if (result < 0) {
        return -1;
    }
$take_action
    return result;
}
""")
_READ_CONTROLS = Template("""\
    const double *taken = action;
    for (long i = 0; i < ${NAME}_ACTION_SIZE; i++) {
        if (!isfinite(taken[i])) {
            return -1;
        }
    }""")
_READ_CHOICE = Template("""\
    double taken[1] = {-1.0};
    for (long k = 0; k < ${NAME}_ACTION_COUNT; k++) {
        long same = 0;
        for (long i = 0; i < ${NAME}_ACTION_SIZE; i++) {
            same += action[i] == ${NAME}_INNER_ACTIONS[k * ${NAME}_ACTION_SIZE + i];
        }
        if (same == ${NAME}_ACTION_SIZE) {
            taken[0] = (double)k;
        }
    }
    if (taken[0] < 0.0) {
        return -1;
    }""")
_MEMORY_Q_VALUES = Template("""
/* Writes each action's value in reward units and returns 0, or returns -1 for an invalid `obs`.
 * It leaves `state` as it is, so call it before this step's ${name}_act. */
static inline int ${name}_q_values(const ${name}_state *state, const double *obs, double *values) {
    double now[$state_size];
    return ${name}_recall(state->past, obs, now) < 0 ? -1 : ${name}_inner_q_values(now, values);
}
""")


def _arrays(program: Program) -> list[str]:
    return [
        _array("double" if array.dtype.kind == "f" else "long", constant, array)
        for constant, array in program.constants.items()
    ]


def _fields(
    policy: Acting, name: str, single: bool, *, is_inner: bool = False
) -> tuple[Controller, dict[str, Any]]:
    """What `_HEADER` needs of a policy with no memory. The stack is counted in numbers."""
    program, upper = Program(_C, f"{name}_", single), name.upper()
    controller = write_controller(program, policy, is_inner=is_inner)
    codec, takes_masks = controller.codec, controller.convert is not None
    arrays = _arrays(program)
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
        "stack": program.scratch_size + controller.value_count,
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
    fields["functions"] = "".join(each.substitute(fields) for each in (_EVALUATE, *templates))
    fields |= {"usage": _USAGE.substitute(fields), "clip": _CLIP.substitute(fields), "inner": ""}
    return controller, fields


def _memory_fields(policy: Any, name: str, single: bool) -> tuple[Controller, dict[str, Any]]:
    """The same, of a policy that remembers."""
    inner, fields = _fields(policy.inner, f"{name}_inner", single, is_inner=True)
    program, memory, upper = Program(_C, f"{name}_", single), policy.memory, name.upper()
    code = write_memory(program, policy, inner)
    taken = (
        "double *taken = action" if memory.is_continuous else "double taken[1] = {(double)result}"
    )
    fields |= code._asdict() | {
        "inner": _INNER.substitute(fields),
        "name": name,
        "NAME": upper,
        "arrays": "\n".join(_arrays(program)),
        "stack": fields["stack"] + program.scratch_size + memory.size,
        "observation_size": policy.observation_codec.size,
        "action_count": fields["action_count"].replace(fields["NAME"], upper),
        "far_readings": code.outer.far_readings,
        "steps": f"{memory.steps} step{'s' * (memory.steps > 1)}",
        "state_size": memory.size,
        "past_size": memory.size + memory.action_size + 1,
        "take_action": f"    {taken};\n{code.record}",
    }
    reading = _READ_CONTROLS if memory.is_continuous else _READ_CHOICE
    fields["read_action"] = reading.substitute(fields)
    templates = [_MEMORY] if inner.convert is None else [_MEMORY, _MEMORY_Q_VALUES]
    fields["functions"] = "".join(template.substitute(fields) for template in templates)
    fields |= {"usage": _MEMORY_USAGE.substitute(fields), "clip": _CLIP.substitute(fields)}
    return code.outer, fields


def c_header(policy: Acting, name: str, single: bool) -> str:
    describe = _memory_fields if isinstance(policy, Remembers) else _fields
    (controller, fields), upper = describe(policy, name, single), name.upper()
    code = _HEADER.safe_substitute(fields, stack=f"{(4 if single else 8) * fields['stack']:,}")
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
    code = re.sub(r"\bdouble(?= [*\w]|\))", "float", code)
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
