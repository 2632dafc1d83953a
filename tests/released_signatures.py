"""Describe the signatures of the public names. Run with a release installed, this prints that release's record."""

import inspect
import json

import dynairl as dr

CLASSES_WITH_PUBLIC_METHODS = ("Fit", "UpdateRule")


def list_public_objects():
    objects = {name: getattr(dr, name) for name in dr.__all__}
    for module_name in ("kernels", "plots"):
        module = objects.pop(module_name)
        objects |= {f"{module_name}.{name}": getattr(module, name) for name in module.__all__}
    for class_name in CLASSES_WITH_PUBLIC_METHODS:
        methods = inspect.getmembers(objects[class_name], inspect.isfunction)
        objects |= {f"{class_name}.{name}": method for name, method in methods if not name.startswith("_")}
    # Users receive a `Fit` and a `Maze`, and never call their constructors.
    return {name: value for name, value in objects.items() if name not in ("Fit", "Maze", "InputError")}


def describe_default(value):
    return value.__name__ if inspect.isfunction(value) else repr(value)


def describe_signature(function):
    """The names that can be passed by position, in order, and each parameter's default as text."""
    parameters = inspect.signature(function).parameters.values()
    return {
        "positional": [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD],
        "defaults": {
            parameter.name: "required" if parameter.default is parameter.empty else describe_default(parameter.default)
            for parameter in parameters
        },
    }


if __name__ == "__main__":
    lines = [
        f"{json.dumps(name)}: {json.dumps(describe_signature(value))}" for name, value in list_public_objects().items()
    ]
    print("{\n" + ",\n".join(lines) + "\n}")
