# SPDX-License-Identifier: Apache-2.0
"""Map the attach errors that upstream's controller misses to HTTP statuses."""

from collections import abc
import functools
import typing as ty

from webob import exc

from nova import exception

# The first match counts. All are statuses that the route has always had, so
# none needs a microversion; 503 would.
_STATUSES = (
    (exception.InterfaceAttachConflict, exc.HTTPConflict),
    (exception.PortServiceUnavailable, exc.HTTPInternalServerError),
    (exception.InstanceNotFound, exc.HTTPNotFound),
    (exception.FixedIpInvalidOnHost, exc.HTTPBadRequest),
    (exception.InvalidInput, exc.HTTPBadRequest),
    (exception.PortBindingFailed, exc.HTTPBadRequest),
    (exception.PortNotUsableDNS, exc.HTTPBadRequest),
)


def mapped(create: abc.Callable[..., ty.Any]) -> abc.Callable[..., ty.Any]:
    @functools.wraps(create)
    def wrapper(*args: object, **kwargs: object) -> ty.Any:
        try:
            return create(*args, **kwargs)
        except exception.NovaException as error:
            for kind, status in _STATUSES:
                if isinstance(error, kind):
                    raise status(explanation=error.format_message()) from error
            raise
    return wrapper
