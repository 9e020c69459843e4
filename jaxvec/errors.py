"""The errors that are jaxvec's own. Bad arguments raise TypeError or ValueError."""


class JaxvecError(Exception):
    """The base of every error defined here."""


class UnknownEnvError(JaxvecError, ValueError):
    """No env is registered under the id."""


class HostEnvError(JaxvecError, RuntimeError):
    """A host env raised, hung, died or returned something that its spaces do not allow."""


class StaleStateError(JaxvecError, RuntimeError):
    """A host env was given a state other than its latest."""


class ClosedError(JaxvecError, RuntimeError):
    """An env was used after `close()`."""
