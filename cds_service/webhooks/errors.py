"""The ways in which an attempt at a delivery can fail. Each says what becomes of the delivery."""

from cds_service.store.webhooks import DeliveryState


class DeliveryError(Exception):
    """An attempt failed, and will be repeated. The text is logged, so it quotes no answer."""

    state = DeliveryState.PENDING
    longest_pause_s = 300


class HungUpError(DeliveryError):
    """The destination closed the connection before it had answered."""


class UnrelatedAnswerError(DeliveryError):
    """The destination sent something other than an acknowledgement of this message."""


class UnknownPatientError(DeliveryError):
    """The patient cannot be named to the destination, until someone links or corrects a record."""

    longest_pause_s = 3600


class DeclinedError(DeliveryError):
    """The destination has answered that it did not take this message."""


class RefusedError(DeclinedError):
    """The destination has refused the content, and would do so again."""

    state = DeliveryState.FAILED


class NotNeededError(DeliveryError):
    state = DeliveryState.CANCELLED
