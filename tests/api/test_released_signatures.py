"""Each call that 0.2.0 accepted is still accepted, with the same defaults unless the changelog says otherwise."""

import json

import pytest

from tests.frozen_fits import FROZEN_DIRECTORY
from tests.released_signatures import describe_signature, list_public_objects

RELEASED_SIGNATURES = json.loads((FROZEN_DIRECTORY / "signatures.0.2.0.json").read_text("utf-8"))
CHANGED_DEFAULTS = {"SwitchingIRL": {"habits": "None"}}
# Three plots of choices took an undocumented cache of simulations under this name.
PRIVATE_PARAMETER = "behaviour"


@pytest.mark.parametrize("name", RELEASED_SIGNATURES)
def test_signature_accepts_released_calls(name):
    released = RELEASED_SIGNATURES[name]
    current = describe_signature(list_public_objects()[name])
    expected_positional = [parameter for parameter in released["positional"] if parameter != PRIVATE_PARAMETER]
    assert current["positional"][: len(expected_positional)] == expected_positional

    expected_defaults = released["defaults"] | CHANGED_DEFAULTS.get(name, {})
    expected_defaults.pop(PRIVATE_PARAMETER, None)
    assert {parameter: current["defaults"].get(parameter) for parameter in expected_defaults} == expected_defaults
    required_names = {parameter for parameter, default in current["defaults"].items() if default == "required"}
    assert required_names <= expected_defaults.keys()
