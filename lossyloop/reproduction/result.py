"""The result type of `lossyloop.reproduce`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lossyloop import __version__
from lossyloop.formatting.tables import Table
from lossyloop.reproduction.claims import Claim

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Reproduction:
    """The reproduced claims, figures and tables.

    Attributes
    ----------
    claims : list of Claim
        Each published claim with its result.
    figures : dict of str to matplotlib.figure.Figure
        The figures by name, such as "figure-5".
    tables : dict of str to Table
        The tables by name, such as "table-1".
    left_out : list of str
        A message for each part that was skipped because an optional dependency is missing.
    directory : pathlib.Path or None
        The output directory; None if the outputs were not saved.
    """

    claims: list[Claim]
    figures: dict[str, "Figure"]
    tables: dict[str, Table]
    left_out: list[str]
    directory: Path | None

    def __repr__(self) -> str:
        """Return the number of claims that agree."""
        agreeing_count = sum(claim.agrees for claim in self.claims)
        return f"<Reproduction: {agreeing_count} of {len(self.claims)} claims agree>"

    def _repr_html_(self) -> str:
        return self.as_table().to_html()

    def as_table(self) -> Table:
        """Return a table with a row for each claim."""
        rows = [
            [claim.source, claim.published, claim.ours, claim.test, "agrees" if claim.agrees else "differs"]
            for claim in self.claims
        ]
        return Table(["source", "published", "here", "test of agreement", "verdict"], rows)

    def as_dict(self) -> dict[str, object]:
        """Return the content of claims.json."""
        claims = [asdict(claim) for claim in self.claims]
        return {"format": FORMAT_VERSION, "version": __version__, "claims": claims, "left_out": self.left_out}
