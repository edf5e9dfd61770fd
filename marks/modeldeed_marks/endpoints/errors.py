"""The ways in which asking an endpoint fails. They differ in what is worth trying next."""

from modeldeed_protocol.errors import BadInput, ModeldeedError, Refused


class InputsRejected(BadInput):
    """The endpoint is there, and gave no readable answer to these inputs. It may take them in another form."""


class RequestRejected(InputsRejected):
    """It answered with an error, which may be about the size of the batch."""


class ServerFault(RequestRejected):
    """It answered 500 to each try. Servers do that to inputs that they cannot take, and also when they are unwell."""


class Unavailable(ModeldeedError):
    """The endpoint did not answer, or would not let us in. That says nothing about the inputs."""


class BudgetSpent(Refused):
    """The next inputs would pass the query budget, so they were not sent."""
