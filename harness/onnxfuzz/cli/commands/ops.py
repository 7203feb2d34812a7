"""`onnxfuzz ops`."""

from typing import Annotated, Any

import typer

from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.rules import Assumption, Doubt, Rule
from hypothesis_onnx.schemas.catalogue import CPU, Catalogue
from onnxfuzz.cli import common
from onnxfuzz.cli.common import JsonOption, ProviderOption, RuntimeOption, VerboseOption, console
from onnxfuzz.report.terminal import say
from onnxfuzz.targets.limits import Limit, stated_limits


def command(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Names or patterns to show.")] = None,
    only: Annotated[list[str] | None, typer.Option("--ops", metavar="A,B", help="The same, as in `run`.")] = None,
    runtime: RuntimeOption = None,
    provider: ProviderOption = CPU,
    declare: common.DeclareOption = None,
    json: JsonOption = None,
    verbose: VerboseOption = False,
) -> None:
    """List operators with their opsets, types and rules. With a name, show it in full, with its file and limits."""
    catalogue = common.runtime_from(runtime, provider, declare).catalogue
    selected = catalogue.select(common.operator_names([*(names or ()), *(only or ())]))
    described = {operator: _describe(operator, catalogue) for operator in selected or catalogue.operators}
    for operator, facts in described.items():
        say(console, operator, "bold")
        say(console, f"  opsets {', '.join(map(str, facts['opsets']))}; reference: {facts['reference']}")
        say(console, f"  types  {', '.join(facts['types'])}")
        if selected or verbose:
            _show_in_full(facts)
        elif rules := [rule["name"] for rule in facts["rules"] if rule["kind"] == "rule"]:
            say(console, f"  rules  {', '.join(dict.fromkeys(rules))}")
    if not selected:
        say(console, f"{len(described)} operators in onnxruntime {catalogue.version}.")
    common.write_json(json, {"runtime": catalogue.version, "operators": described})


def _show_in_full(facts: dict[str, Any]) -> None:
    if facts["file"]:
        say(console, f"  file   {facts['file']}")
    for rule in facts["rules"]:
        say(console, f"  {rule['kind']} {rule['name']}: {rule['source']}")
    if facts["limits"]:
        say(console, "  ONNX Runtime refuses these valid cases on purpose:")
    for limit in facts["limits"]:
        releases = "".join(f" ({key.replace('_', ' ')} {limit[key]})" for key in ("since", "lifted_in") if limit[key])
        say(console, f"    limit {limit['name']}{releases}: {limit['source']}")


def _describe(operator: str, catalogue: Catalogue) -> dict[str, Any]:
    variants = catalogue.variants(operator)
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
        "file": str(declaration.file) if declaration else None,
        "rules": [
            {
                "name": rule.name,
                "kind": _kind(rule),
                "source": rule.source,
                "errors": [error._asdict() for error in rule.errors],
            }
            for rule in (declaration.rules + declaration.doubts if declaration else ())
        ],
        "limits": [_limit_facts(limit) for limit in stated_limits().get(operator, ())],
    }


def _kind(rule: Rule) -> str:
    return "assumption" if isinstance(rule, Assumption) else "doubt" if isinstance(rule, Doubt) else "rule"


def _limit_facts(limit: Limit) -> dict[str, str | None]:
    return {
        "name": limit.name,
        "source": limit.source,
        "since": "{}.{}".format(*limit.since) if limit.since > (1, 0) else None,
        "lifted_in": "{}.{}".format(*limit.lifted_in) if limit.lifted_in else None,
    }
