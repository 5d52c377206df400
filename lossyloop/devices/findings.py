"""The results of the checks of a device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import msgspec

CheckStatus = Literal["ok", "warning", "failed", "skipped"]


class Finding(msgspec.Struct, frozen=True):
    """The result of one check, as `check-device --json` prints it.

    Attributes
    ----------
    check : str
        The check's name.
    status : {"ok", "warning", "failed", "skipped"}
    text : str
        What was measured and, for a fault, how to correct it.
    """

    check: str
    status: CheckStatus = msgspec.field(name="verdict")
    text: str


class FatalCheckError(Exception):
    """The device failed a check that the remaining checks depend on."""


@dataclass
class DeviceReport:
    """The findings for one device, in order. `on_finding` is called with each as it is added."""

    findings: list[Finding] = field(default_factory=list)
    on_finding: Callable[[Finding], None] = field(default=lambda finding: None, repr=False)

    @property
    def failed_checks(self) -> list[str]:
        """The names of the checks that failed."""
        return [finding.check for finding in self.findings if finding.status == "failed"]

    def add_finding(self, check: str, status: CheckStatus, text: str) -> None:
        """Append a finding."""
        self.findings.append(Finding(check, status, text))
        self.on_finding(self.findings[-1])

    def add_result(
        self, check: str, *, passed: bool, success: str, failure: str, severity: CheckStatus = "failed"
    ) -> None:
        """Append the text `success` as "ok" if `passed`, and otherwise `failure` as `severity`."""
        if passed:
            self.add_finding(check, "ok", success)
        else:
            self.add_finding(check, severity, failure)

    def add_fatal_failure(self, check: str, text: str) -> FatalCheckError:
        """Append a failure, and return the exception that the caller raises to skip the remaining checks."""
        self.add_finding(check, "failed", text)
        return FatalCheckError()
