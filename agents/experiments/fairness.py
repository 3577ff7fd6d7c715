"""What each agent of a comparison saw, and what help it had, in words."""

from typing import Any

HEADING = ["agent", "sees", "policy", "help"]
_PARTS = {
    "whiten": "whitened inputs",
    "grow_horizon": "growing horizon",
    "grow_discount": "growing discount",
    "grow_batch": "growing batch",
    "adapt_noise": "adapted exploration",
    "K0": "a starting gain",
}


def _sees(policy: dict[str, Any], is_image: bool) -> str:
    seen = f"{policy['components']} principal components of each channel" if is_image else "the observation"
    if policy["history"] > 1:
        seen += f", at the last {policy['history']} steps"
    if policy["averages"]:
        spans = ", ".join(str(2**k) for k in range(policy["averages"]))
        seen += f", and averages of past observations and actions over {spans} steps"
    return seen


def _shape(policy: dict[str, Any]) -> str:
    widths = "×".join(map(str, policy["hidden"]))
    shape = f"network, {widths} units" if widths else "linear, with an offset" if policy["bias"] else "linear"
    return shape + (f", with a memory of {policy['memory']}" if policy["memory"] else "")


def _help(settings: dict[str, Any]) -> str:
    helps = [words for name, words in _PARTS.items() if settings.get(name)]
    if settings.get("burn_in"):
        helps.append(f"first {settings['burn_in']:.0%} of each episode left out")
    if any(settings.get(name) for name in ("tail_cost", "critic")) or "tuned" in settings:
        helps.append("a critic for the cost past the time limit")
    return "; ".join(helps) or "none"


def describe_help(settings: dict[str, Any] | None, is_image: bool) -> list[str]:
    """Return the cells after the agent's name, from its settings in use; None for an agent that is no `Agent`."""
    if settings is None:
        return ["the observation", "its own", "none from pgenvs"]
    policy = settings.get("policy")
    own_networks = "tuned" in settings and isinstance(policy, dict) and policy["bias"] and not policy["hidden"]
    if not isinstance(policy, dict):
        return ["the observation", "its own network", _help(settings)]
    return [_sees(policy, is_image), "its own network" if own_networks else _shape(policy), _help(settings)]


def see_alike(rows: list[list[str]]) -> bool:
    """Say whether the agents in some rows under `HEADING` all saw the same."""
    return len({sees for _, sees, *_ in rows}) <= 1


def layout(labels: list[str], cells: list[list[str]]) -> tuple[list[list[str]], str]:
    """Return the rows of one env's table, and a sentence that says whether the agents saw the same."""
    rows = [[label, *each] for label, each in zip(labels, cells, strict=True)]
    if see_alike(rows):
        return rows, f"Every agent saw {cells[0][0]}."
    return rows, "The agents did not all see the same; see the report."
