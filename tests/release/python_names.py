"""python_names.py SOURCES BUILT MODEL: prints the package's public names and their arguments."""

import importlib.util
import inspect
import sys
import typing


def load_package(sources, built):
    spec = importlib.util.spec_from_file_location(
        "ampc", f"{sources}/ampc/__init__.py", submodule_search_locations=[f"{sources}/ampc", built]
    )
    sys.modules["ampc"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def describe_function(name, function):
    parameters = inspect.signature(function).parameters.values()
    required = [p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    yield f"{name} requires ({', '.join(required)})"
    for position, parameter in enumerate(parameters):
        if parameter.name == "self":
            continue
        if parameter.kind == parameter.VAR_KEYWORD:
            for options in typing.get_args(parameter.annotation):  # none for Any
                yield from (f"{name} takes {key}" for key in options.__annotations__)
            continue
        yield f"{name} takes {parameter.name}"
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{name} takes {parameter.name} at {position}"
        if parameter.default is not parameter.empty:
            yield f"{name} defaults {parameter.name} to {parameter.default!r}"


def describe(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield from describe_function(name, thing)
    elif inspect.isclass(thing):
        yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-1])
        yield from (f"{name}[{i}] is {key}" for i, key in enumerate(getattr(thing, "_fields", ())))
        builtins = [base for base in thing.__mro__ if base.__module__ == "builtins"]
        inherited = {key for base in builtins for key in vars(base)} - vars(thing).keys()
        for key, member in inspect.getmembers(thing):
            is_public = not key.startswith("_") or key in ("__init__", "__bool__")
            if is_public and key not in inherited:
                yield from describe(f"{name}.{key}", member)


def public_names(ampc, model):
    for name in ampc.__all__:
        lines = describe(name, getattr(ampc, name))
        yield from (line for line in lines if not line.startswith("Check.__init__"))  # private
    for name in dir(ampc.float16):
        if name.startswith(("convert_", "DEFAULT_")):
            yield f"float16.{name}"
    for thing in (ampc.Session(model), ampc.check(model, ampc.convert(model))):
        yield from (f"{type(thing).__name__}.{key}" for key in vars(thing) if key[0] != "_")


if __name__ == "__main__":
    print(*public_names(load_package(*sys.argv[1:3]), sys.argv[3]), sep="\n")
