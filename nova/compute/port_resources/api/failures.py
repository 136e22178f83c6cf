# SPDX-License-Identifier: Apache-2.0
"""Record and report the failures of an attach that the compute never sees."""

from collections import abc
import contextlib
import functools
import typing as ty

from oslo_log import log as logging
import oslo_messaging as messaging

from nova.compute.port_resources.attach import errors as attach_errors
from nova.compute import utils as compute_utils
import nova.conf
from nova import context as nova_context
from nova.db.main import api as main_db
from nova import exception
from nova.i18n import _
from nova.network.port_resources import client as port_client
from nova.network.port_resources import timeouts
from nova import objects
from nova.objects import fields

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

# Of the column that holds an instance action's message.
_MESSAGE_LENGTH = 255

# The errors for a tenant that the API, or any compute host, adds.
_OF_API = (
    exception.AttachInterfaceWithQoSPolicyNotSupported,
    exception.ExtendedResourceRequestOldCompute,
    exception.ForbiddenWithRemoteManagedPorts,
    exception.InterfaceAttachFailed,
)

_Attach = abc.Callable[..., ty.Any]


def reported(attach: _Attach) -> _Attach:
    """Decorate the compute API's ``attach_interface``."""
    @functools.wraps(attach)
    def wrapper(
        api: object, context: nova_context.RequestContext,
        instance: 'objects.Instance', *args: object, **kwargs: object,
    ) -> ty.Any:
        try:
            with timeouts.in_force():
                return attach(api, context, instance, *args, **kwargs)
        except Exception as error:
            told = _for_tenant(error)
            try:
                _record(context, instance, told)
                _give_cause(context, instance, told)
            except Exception:
                LOG.exception('Could not record the failed attach.')
            if told is error:
                raise
            raise told from error
    return wrapper


def _for_tenant(error: Exception) -> Exception:
    if isinstance(error, messaging.MessagingException):
        LOG.warning('The attach call failed: %s', error)
        return exception.InterfaceAttachFailed(_(
            'The compute service did not answer, so the attach was given up.'))
    # Upstream's show_port() wraps Neutron's error in a bare NovaException.
    cause = error.__context__ if (
        type(error) is exception.NovaException) else error
    if isinstance(cause, port_client.FAULTS):
        return port_client.unavailable(cause)
    return error


def _record(
    context: nova_context.RequestContext, instance: 'objects.Instance',
    error: Exception,
) -> None:
    """Fail the instance action and notify, unless the compute has done so.

    A compute that is still at work sees the failed action, and undoes it all.
    """
    action = objects.InstanceAction.get_by_request_id(
        context, instance.uuid, context.request_id)
    if action is None or action.message:
        return
    try:
        with compute_utils.EventReporter(
            context, 'api_attach_interface', CONF.host, instance.uuid,
        ):
            raise error
    except type(error):
        compute_utils.notify_about_instance_action(
            context, instance, CONF.host,
            action=fields.NotificationAction.INTERFACE_ATTACH,
            phase=fields.NotificationPhase.ERROR,
            source=fields.NotificationSource.API, exception=error)


def _give_cause(
    context: nova_context.RequestContext, instance: 'objects.Instance',
    error: Exception,
) -> None:
    """Replace the action's message, which upstream sets to just "Error".

    By default a tenant sees that message, but not the details of an event.
    """
    if not (attach_errors.is_for_tenant(error) or isinstance(error, _OF_API)):
        return
    message = ty.cast(exception.NovaException, error).format_message()
    if len(message) > _MESSAGE_LENGTH:
        # The cause comes last.
        message = '...' + message[3 - _MESSAGE_LENGTH:]
    with contextlib.suppress(exception.InstanceActionNotFound):
        main_db.action_finish(context, {
            'instance_uuid': instance.uuid, 'request_id': context.request_id,
            'message': message})
