"""The errors of certification."""

from node_core.errors import BadInput, LossyloopError


class NotCertifiableError(BadInput):
    """The loop or the policy has a feature that a certificate does not model. The message names it."""


class InvalidCertificateError(LossyloopError):
    """A certificate does not prove its claims for the scenario. The message names the failed condition."""
