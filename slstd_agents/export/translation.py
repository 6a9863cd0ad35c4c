"""The subset of Python that `routines` keeps to, as C99."""

import ast
from collections.abc import Iterator, Mapping

# An int may have only 16 bits on a microcontroller, so indices are long.
_TYPES = {
    "None": "void ",
    "int": "long ",
    "float": "double ",
    "list[float]": "double *",
    "Sequence[float]": "const double *",
    "Sequence[int]": "const long *",
    "Sequence[bool] | None": "const unsigned char *",
}
_OPERATORS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.USub: "-",
    ast.Not: "!",
    ast.And: "&&",
    ast.Or: "||",
    ast.Is: "==",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.Gt: ">",
    ast.GtE: ">=",
}


class Translator:
    def __init__(self, names: Mapping[str, str]) -> None:
        """`names` gives the C name of each function and constant."""
        self._names = {"int": "(long)", **names}

    def function(self, node: ast.FunctionDef) -> str:
        parameters = ", ".join(_type(arg.annotation) + arg.arg for arg in node.args.args)
        opening = f"static inline {_type(node.returns)}{self._names[node.name]}({parameters})"
        return "\n".join(self._block(opening, node.body))

    def _block(self, opening: str, body: list[ast.stmt]) -> Iterator[str]:
        yield opening + " {"
        yield from ("    " + line for node in body for line in self._statement(node))
        yield "}"

    def _statement(self, node: ast.stmt) -> Iterator[str]:
        text = self._expression
        match node:
            case ast.For(ast.Name(index), ast.Call(ast.Name("range"), [count]), body, []):
                opening = f"for (long {index} = 0; {index} < {text(count)}; {index}++)"
                yield from self._block(opening, body)
            case ast.If(test, body, []):
                yield from self._block(f"if ({text(test)})", body)
            case ast.Assign([target], ast.BinOp(ast.List(), ast.Mult(), size)):
                yield f"double {text(target)}[{text(size)}] = {{0}};"
            case ast.Assign([target], value):
                yield f"{text(target)} = {text(value)};"
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                yield f"{_type(annotation)}{text(target)} = {text(value)};"
            case ast.AugAssign(target, operator, value):
                yield f"{text(target)} {_OPERATORS[type(operator)]}= {text(value)};"
            case ast.Return(ast.expr() as value):
                yield f"return {text(value)};"
            case ast.Expr(ast.Constant(str(docstring))):
                yield f"/* {docstring} */"
            case ast.Expr(call):
                yield f"{text(call)};"
            case _:
                raise NotImplementedError(f"no C for {ast.unparse(node)}")

    def _expression(self, node: ast.expr) -> str:
        text, operand = self._expression, self._operand
        match node:
            case ast.Constant(value):
                return "NULL" if value is None else repr(value)
            case ast.Name(name):
                return self._names.get(name, name)
            case ast.Subscript(array, index):
                return f"{text(array)}[{text(index)}]"
            case ast.Call(function, arguments):
                return f"{text(function)}({', '.join(map(text, arguments))})"
            case ast.UnaryOp(sign, value):
                return _OPERATORS[type(sign)] + operand(value)
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return f"{operand(left)} {_OPERATORS[type(operator)]} {operand(right)}"
            case ast.BoolOp(connective, values):
                return f" {_OPERATORS[type(connective)]} ".join(map(operand, values))
            case ast.IfExp(test, chosen, otherwise):
                return f"{operand(test)} ? {operand(chosen)} : {operand(otherwise)}"
        raise NotImplementedError(f"no C for {ast.unparse(node)}")

    def _operand(self, node: ast.expr) -> str:
        is_atom = isinstance(node, ast.Constant | ast.Name | ast.Subscript | ast.Call)
        return self._expression(node) if is_atom else f"({self._expression(node)})"


def _type(annotation: ast.expr | None) -> str:
    assert annotation is not None
    return _TYPES[ast.unparse(annotation)]
