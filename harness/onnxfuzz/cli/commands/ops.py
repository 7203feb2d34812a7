"""`onnxfuzz ops`."""

from typing import Annotated, Any

import typer

from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.rules import Assumption
from hypothesis_onnx.schemas.catalogue import CPU, NO_KERNEL, Catalogue
from onnxfuzz.cli import common
from onnxfuzz.cli.common import JsonOption, ProviderOption, RuntimeOption, VerboseOption, console
from onnxfuzz.report.terminal import say


def command(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Operators to show in full.")] = None,
    only: Annotated[list[str] | None, typer.Option("--ops", metavar="A,B", help="The same, as in `run`.")] = None,
    runtime: RuntimeOption = None,
    provider: ProviderOption = CPU,
    declare: common.DeclareOption = None,
    json: JsonOption = None,
    verbose: VerboseOption = False,
) -> None:
    """List operators with their opsets, types, rules and kind of reference."""
    catalogue = common.runtime_from(runtime, provider, declare).catalogue
    selected = catalogue.select(common.operator_names([*(names or ()), *(only or ())]))
    described = {operator: _describe(operator, catalogue) for operator in selected or catalogue.operators}
    for operator, facts in described.items():
        say(console, operator, "bold")
        say(console, f"  opsets {', '.join(map(str, facts['opsets']))}; reference: {facts['reference']}")
        say(console, f"  types  {', '.join(facts['types'])}")
        if selected or verbose:
            for rule in facts["rules"]:
                say(console, f"  {rule['kind']} {rule['name']}: {rule['source']}")
        elif rules := [rule["name"] for rule in facts["rules"] if rule["kind"] == "rule"]:
            say(console, f"  rules  {', '.join(dict.fromkeys(rules))}")
    if not selected:
        say(console, f"{len(described)} operators in onnxruntime {catalogue.version}.")
    common.write_json(json, {"runtime": catalogue.version, "operators": described})


def _describe(operator: str, catalogue: Catalogue) -> dict[str, Any]:
    variants = [variant for variant in catalogue.variants(operator) if variant.kernel != NO_KERNEL]
    types = {each for variant in variants for allowed in variant.types.values() for each in allowed}
    declaration = declarations().get(operator)
    if declaration is None:
        reference = "none, fuzzed from its schema"
    elif declaration.reference is None:
        reference = "none, rules only"
    else:
        reference = "NumPy" if declaration.deterministic else "NumPy, for a result that may vary from run to run"
    return {
        "opsets": sorted({variant.opset for variant in variants}),
        "types": sorted(each[7:-1] if each.startswith("tensor(") else each for each in types),
        "reference": reference,
        "rules": [
            {
                "name": rule.name,
                "kind": "assumption" if isinstance(rule, Assumption) else "rule",
                "source": rule.source,
                "errors": [error._asdict() for error in rule.errors],
            }
            for rule in (declaration.rules if declaration else ())
        ],
    }
