"""Compiles and evaluates a device selector. Mirrors k8s.io/dynamic-resource-allocation/cel/compile.go."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

from kubestow.api.dra import Device, DeviceAttribute
from kubestow.engine.dra.cel import values
from kubestow.engine.dra.cel.errors import SelectorError, Unsupported
from kubestow.engine.dra.cel.loops import MAX_COST, Comprehension, hoisted, least_cost
from kubestow.engine.dra.cel.rewriting import names_read, rewritten, tokens

_MAX_LENGTH = 10 * 1024
_TOO_LONG = "Iteration budget exceeded"
_MAX_RESTARTS = 150
"""Each follows 10,000 iterations, so that this many are beyond Kubernetes' cost limit."""
_OVER_LIMIT = "operation cancelled: actual cost limit exceeded"

# What Kubernetes has and the library lacks, each with the identifiers that the compiler then reports as undeclared.
_MISSING = {
    "the sets library": "sets",
    "the URL library": "url isURL",
    "the IP and CIDR libraries": "ip isIP cidr isCIDR",
    "the format library": "format",
    "the regex library": "find findAll",
    "the Kubernetes list library": "isSorted sum min max",
    "two-variable comprehensions": "all exists existsOne exists_one transformList transformMap transformMapEntry",
}


@cache
def _environment() -> cel.Env:
    return _new_environment()


def _new_environment(further: Iterable[str] = (), *extensions: cel.CelExtension) -> cel.Env:
    text = cel.Type.STRING
    variables = {
        "device": cel.Type.Map(text, cel.Type.DYN),
        "device.driver": text,
        "device.allowMultipleAllocations": cel.Type.BOOL,
    }
    libraries = ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings(), ext_lists.ExtLists()
    return cel.NewEnv(
        variables=variables | dict.fromkeys(further, cel.Type.DYN),
        extensions=[*libraries, values.extension(), *extensions],
    )


class CompiledSelector:
    """An expression that does not compile fails each time that it is run, as in kube-scheduler."""

    def __init__(self, expression: str) -> None:
        self._expression = expression
        self.names = names_read(expression[:_MAX_LENGTH])
        self._compiled: cel.Expression | SelectorError
        try:
            self._compiled = _compile(expression)
        except SelectorError as error:
            self._compiled = error

    def run(self, driver: str, device: Device) -> bool:
        if isinstance(self._compiled, SelectorError):
            raise self._compiled.with_traceback(None)
        try:
            variables = _variables(driver, device)
            result = _within_budget(self._compiled, variables)
            if result is None:
                result = _LongEvaluation(variables).run(self._expression, {})
        except (RuntimeError, ValueError) as error:
            raise SelectorError(f"CEL runtime error: {_reworded(str(error))}") from None
        # The library returns most errors as values, and those are truthy.
        if result.type() == cel.Type.BOOL:
            return bool(result.value())
        if result.type() == cel.Type.ERROR:
            raise SelectorError(f"CEL runtime error: {_reworded(result.value())}")
        kind = result.type().name().lower()
        raise SelectorError(f"CEL runtime error: CEL result of type {kind} could not be converted to bool")


def _within_budget(compiled: cel.Expression, variables: dict[str, Any]) -> cel.Value | None:
    try:
        result = compiled.eval(data=variables)
    except RuntimeError as error:
        if _TOO_LONG in str(error):
            return None
        raise
    return None if result.type() == cel.Type.ERROR and _TOO_LONG in result.value() else result


class _LongEvaluation:
    """One evaluation of more iterations than the library allows."""

    def __init__(self, device: dict[str, Any]) -> None:
        self._device = device
        self._restarts = 0
        self._loops: list[Comprehension] = []
        self._scopes: list[dict[str, Any]] = []
        self._compiled = cache(self._compile)

    def run(self, text: str, variables: dict[str, Any]) -> cel.Value:
        names, data = tuple(variables), self._device | variables
        if (
            self._restarts < _MAX_RESTARTS
            and (result := _within_budget(self._compiled(text, names, False), data)) is not None
        ):
            return result
        self._restarts += 1
        if self._restarts >= _MAX_RESTARTS:
            raise ValueError(_OVER_LIMIT)
        self._scopes.append(variables)
        try:
            return self._compiled(text, names, True).eval(data=data)
        finally:
            self._scopes.pop()

    def _compile(self, text: str, names: tuple[str, ...], hoist: bool) -> cel.Expression:
        anything = cel.Type.DYN
        overload = cel.Overload("loop", anything, [anything, cel.Type.INT, anything], True, self._loop)
        environment = _new_environment(names, cel.CelExtension("loops", [cel.FunctionDecl("_loop", [overload])]))
        return environment.compile(rewritten(hoisted(tokens(text), self._loops) if hoist else text))

    def _loop(self, items: Iterable[Any], index: int, bound: dict[str, Any]) -> Any:
        return self._loops[index].in_halves(list(items), self._scopes[-1] | bound, self._value)

    def _value(self, text: str, variables: dict[str, Any]) -> Any:
        result = self.run(text, variables)
        if result.type() == cel.Type.ERROR:
            raise ValueError(_reworded(result.value()))
        return result.plain_value()


def _compile(expression: str) -> cel.Expression:
    if len(expression.encode()) > _MAX_LENGTH:
        raise SelectorError(f"CEL compile error: the expression is longer than {_MAX_LENGTH} bytes")
    try:
        _environment().compile(expression, disable_check=True)
    except RuntimeError as error:
        raise SelectorError(f"CEL compile error: {_reworded(str(error))}") from None
    if least_cost(tokens(expression)) > MAX_COST:
        raise SelectorError("CEL compile error: too complex, exceeds cost limit")
    try:
        return _environment().compile(rewritten(expression))
    except RuntimeError as error:
        undeclared = set(re.findall(r"undeclared reference to '(\w+)", str(error)))
        for library, names in _MISSING.items():
            if undeclared.intersection(names.split()):
                raise Unsupported(library) from None
        # The position would be one in the rewritten text.
        raise SelectorError(f"CEL compile error: {re.sub(r'^[0-9:]+ ', '', _reworded(str(error)))}") from None


def _reworded(message: str) -> str:
    """The first line without the library's codes, in Kubernetes' words for the common errors."""
    line = re.sub(r"^(?:[A-Z_]+: )*(?:<input>:)?| \[[A-Z_]+\]$| \(in container ''\)", "", message.partition("\n")[0])
    if missing := re.fullmatch(r'Key not found in map : "(.*)"', line):
        return f"no such key: {missing[1]}"
    return "no such overload" if line.startswith("No matching overloads") else line


def _variables(driver: str, device: Device) -> dict[str, Any]:
    attributes = {name: _plain(name, each) for name, each in device.attributes.items()}
    capacity = {name: values.boxed_quantity(each.value.nano) for name, each in device.capacity.items()}
    fields = {
        "driver": driver,
        "allowMultipleAllocations": device.allow_multiple_allocations,
        "attributes": _by_domain(attributes, driver),
        "capacity": _by_domain(capacity, driver),
    }
    return {"device": fields} | {f"device.{name}": fields[name] for name in ("driver", "allowMultipleAllocations")}


def _plain(name: str, attribute: DeviceAttribute) -> Any:
    if attribute.version is not None:
        return values.boxed_version(attribute.version)
    for value in attribute.integer, attribute.boolean, attribute.string:
        if value is not None:
            return value
    if elements := attribute.ints or attribute.bools or attribute.strings:
        return list(elements)
    if attribute.versions:
        return list(map(values.boxed_version, attribute.versions))
    raise ValueError(f"attribute {name}: unsupported attribute value")


def _by_domain(named: dict[str, Any], driver: str) -> dict[str, dict[str, Any]]:
    domains: dict[str, dict[str, Any]] = {}
    for qualified, value in named.items():
        domain, _, name = qualified.rpartition("/")
        domains.setdefault(domain or driver, {})[name] = value
    return domains
