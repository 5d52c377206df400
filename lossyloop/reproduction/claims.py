"""A published claim with its result, and the context in which experiments collect their outputs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from lossyloop.formatting.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Claim:
    """A published statement beside the reproduced result. The fields are the keys in claims.json.

    Attributes
    ----------
    source : str
        The figure, table or section that makes the statement.
    published : str
        The statement.
    ours : str
        The reproduced result.
    test : str
        The test of agreement.
    agrees : bool
        Whether the result passes that test.
    """

    source: str
    published: str
    ours: str
    test: str
    agrees: bool


@dataclass
class ExperimentContext:
    """The inputs of the experiments, and the outputs that they have added so far.

    Attributes
    ----------
    data_directory : pathlib.Path
        The directory for sweeps and trained policies.
    seed_count : int
        The number of DDPG policies to train in addition to the bundled one.
    claims, figures, tables, left_out
        As in `Reproduction`.
    """

    data_directory: Path
    seed_count: int
    claims: list[Claim] = field(default_factory=list)
    figures: dict[str, "Figure"] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    def add_claim(self, source: str, published: str, ours: str, test: str, agrees: bool) -> None:
        """Append a `Claim`. `agrees` may be a NumPy boolean, which is converted for JSON."""
        self.claims.append(Claim(source, published, ours, test, bool(agrees)))
