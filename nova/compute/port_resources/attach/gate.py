# SPDX-License-Identifier: Apache-2.0
"""Check in the API that the server's host can do the requested attach."""

from collections import abc
import contextlib
import functools
import typing as ty

from oslo_log import log as logging
import oslo_messaging as messaging

from nova.compute.port_resources.attach import errors as attach_errors
from nova.compute.port_resources import limits as project_limits
from nova.compute.port_resources import network_demand
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova.compute import rpcapi as compute_rpcapi
from nova.compute import utils as compute_utils
import nova.conf
from nova import context as nova_context
from nova.db.main import api as main_db
from nova import exception
from nova.i18n import _
from nova.network.port_resources import client as port_client
from nova import objects
from nova.objects import fields
from nova.port_resources import demand as port_demand
from nova.scheduler.client.port_resources import unbookable

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

# The compute service versions from which stock Nova attaches such ports.
MIN_VERSION_FOR_RESOURCE_REQUEST = 55
MIN_VERSION_FOR_REQUEST_GROUPS = 60

# Of the column that holds an instance action's message.
_MESSAGE_LENGTH = 255

# The errors for a tenant that the API, or any compute host, adds.
_OF_API = (
    exception.AttachInterfaceWithQoSPolicyNotSupported,
    exception.ExtendedResourceRequestOldCompute,
    exception.ForbiddenPortsWithAccelerator,
    exception.ForbiddenWithRemoteManagedPorts,
    exception.InterfaceAttachFailed,
)

_Attach = abc.Callable[..., ty.Any]


def check_port(
    context: nova_context.RequestContext, instance: 'objects.Instance',
    port: port_demand.Port,
) -> None:
    """Refuse a guaranteed port if the host's service version is too low."""
    version = objects.Service.get_by_host_and_binary(
        context, instance.host, 'nova-compute').version
    if version >= MIN_VERSION_FOR_REQUEST_GROUPS:
        return
    if not port.get('resource_request'):
        # It was read with the user's token, which may not see the request.
        port = port_client.PortClient(context).port(port['id']) or {}
    request = port.get('resource_request') or {}
    if request.get('request_groups'):
        raise _too_old(exception.ExtendedResourceRequestOldCompute())
    if request.get('resources') and version < MIN_VERSION_FOR_RESOURCE_REQUEST:
        raise _too_old(exception.AttachInterfaceWithQoSPolicyNotSupported(
            instance_uuid=instance.uuid))


def check_network(
    context: nova_context.RequestContext, instance: 'objects.Instance',
    network_id: str | None,
) -> None:
    """Refuse a guaranteed network if the host would leave it unbooked."""
    network = _network(context, instance, network_id)
    if not network or not network.get('qos_policy_id'):
        return
    if series_rpcapi.SeriesAPI().runs_series(context, instance.host):
        return
    if network_demand.to_book(context, network):
        raise _too_old(exception.NetworksWithQoSPolicyNotSupported(
            instance_uuid=instance.uuid, network_id=network['id']))


def attach_within_limits(
    rpcapi: compute_rpcapi.ComputeAPI, context: nova_context.RequestContext,
    instance: 'objects.Instance', network_id: str | None, port_id: str | None,
    requested_ip: str | None, tag: str | None,
) -> ty.Any:
    """Attach, unless that takes the server's project over a unified limit."""
    limits = project_limits.ProjectLimits.read(instance.project_id)
    vif = series_rpcapi.SeriesAPI().attach_interface(
        context, instance, network_id, port_id, requested_ip, tag,
        limits.by_class)
    if vif is not None:
        return vif
    # An older host knows no limits, so there is only this one check.
    wanted: project_limits.ByClass = {}
    if port_id:
        wanted = project_limits.of_ports(
            port_client.PortClient(context).find('ports', 'id', [port_id]))
    elif network := _network(context, instance, network_id):
        wanted = network_demand.to_book(context, network)
    limits.require_room(unbookable.shared_placement(context), wanted)
    return rpcapi.attach_interface(
        context, instance=instance, network_id=network_id, port_id=port_id,
        requested_ip=requested_ip, tag=tag)


def reports_failures(attach: _Attach) -> _Attach:
    """Record and notify of attach failures that the compute never sees."""
    @functools.wraps(attach)
    def wrapper(
        api: object, context: nova_context.RequestContext,
        instance: 'objects.Instance', *args: object, **kwargs: object,
    ) -> ty.Any:
        try:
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


def _network(
    context: nova_context.RequestContext, instance: 'objects.Instance',
    network_id: str | None,
) -> port_demand.Network | None:
    """The network that the compute will use, if it will use any."""
    try:
        client = port_client.PortClient(context).user
    except exception.Unauthorized:
        return None
    searches: list[dict[str, object]] = [{'id': [network_id]}]
    if not network_id:
        searches = [
            {'tenant_id': instance.project_id, 'shared': False},
            {'shared': True}]
    networks = [
        network for search in searches
        for network in client.list_networks(**search)['networks']]
    return networks[0] if len(networks) == 1 else None


def _too_old(error: exception.Invalid) -> exception.Invalid:
    return type(error)(
        _("%s The compute service on the server's host is too old.") %
        error.format_message())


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
