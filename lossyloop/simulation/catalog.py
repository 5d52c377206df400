"""The bundled scenarios."""

from node_core.config.scenario import Scenario, list_bundled_scenarios


def scenarios() -> dict[str, str]:
    """List the bundled scenarios.

    Returns
    -------
    dict
        The description of each scenario, by name.
    """
    return {name: Scenario.load(path).data["description"] for name, path in list_bundled_scenarios().items()}
