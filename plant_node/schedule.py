"""The schedule of a plant's changes."""

import copy
from collections.abc import Collection, Iterable
from pathlib import Path

from node_core.config.changes import Change, Changeable, FieldChange, Schedule
from node_core.errors import BadInput
from plant_node.modes import PlantModes


class PlantSchedule(Schedule):
    """Checks each change of the dynamics against the plant as it will be after the changes before it.

    `dynamics_keys` are the keys that `modes` applies.
    """

    def __init__(
        self,
        plant: Changeable,
        changes: Iterable[Change],
        base_directory: Path,
        modes: PlantModes,
        dynamics_keys: Collection[str],
    ) -> None:
        self._modes, self._dynamics_keys = modes, dynamics_keys
        super().__init__(plant, changes, base_directory)

    def _check_sequence(self, new_changes: list[FieldChange]) -> None:
        new = [(change, True) for change in new_changes if change.name in self._dynamics_keys]
        if not new:
            return
        pending = [(change, False) for change in self._pending if change.name in self._dynamics_keys]
        trial = copy.copy(self._modes)
        for change, is_new in sorted(pending + new, key=lambda entry: entry[0].step):
            try:
                trial.apply_change(change)
            except BadInput as error:
                if is_new:
                    raise
                raise BadInput(
                    f"with the change of {change.location.path} at step {change.step}, {error}"
                ) from None
