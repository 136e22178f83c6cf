# SPDX-License-Identifier: Apache-2.0
"""Leave a server as it was if its move fails before the guest is touched.

Upstream puts the server in ERROR for any failure that it does not expect, such
as a VF that another server has just taken or an outage of Neutron.
"""

from collections import abc
import functools
import typing as ty

from oslo_log import log as logging

from nova.compute.port_resources import server as local_server
from nova import context as nova_context
from nova import exception
from nova.i18n import _
from nova import objects
from nova.port_resources import undo

LOG = logging.getLogger(__name__)

Method = abc.Callable[..., ty.Any]

# Upstream's live migration already keeps the server's state for these.
_EXPECTED_BY_LIVE_MIGRATION = (
    exception.ComputeHostNotFound,
    exception.ComputeServiceUnavailable,
    exception.DestinationHypervisorTooOld,
    exception.HypervisorUnavailable,
    exception.InstanceInvalidState,
    exception.InvalidCPUInfo,
    exception.InvalidHypervisorType,
    exception.InvalidLocalStorage,
    exception.InvalidSharedStorage,
    exception.MigrationPreCheckError,
    exception.MigrationSchedulerRPCError,
    exception.NoValidHost,
    exception.UnableToMigrateToSelf,
)
# Upstream's resize has a meaning of its own for each of these.
_EXPECTED_BY_RESIZE = (
    exception.BuildAbortException,
    exception.InstanceFaultRollback,
    exception.InstanceNotFound,
    exception.MigrationError,
    exception.UnexpectedTaskStateError,
)


def before_live_migration(execute: Method) -> Method:
    """Decorate ``LiveMigrationTask._execute``, which only prepares."""
    @functools.wraps(execute)
    def wrapper(task: ty.Any) -> ty.Any:
        try:
            return execute(task)
        except _EXPECTED_BY_LIVE_MIGRATION:
            raise
        except Exception as error:
            LOG.exception(
                'Could not prepare the live migration.',
                instance=task.instance)
            raise exception.MigrationPreCheckError(reason=_(
                'The migration could not be prepared (%s). The conductor log '
                'has the cause.') % type(error).__name__) from error

    return wrapper


def before_power_off(step: Method) -> Method:
    """Wrap a step of a resize or cold migration that leaves the guest alone.
    """
    @functools.wraps(step)
    def wrapper(*args: object, **kwargs: object) -> ty.Any:
        try:
            return step(*args, **kwargs)
        except _EXPECTED_BY_RESIZE:
            raise
        except Exception as error:
            raise exception.InstanceFaultRollback(error) from error

    return wrapper


def again_if_task_ended(init_instance: Method) -> Method:
    """Decorate ``ComputeManager._init_instance``.

    It clears the task state of a move that the restart has cut short. If the
    conductor gives that move up at the same moment, the service would stop.
    """
    @functools.wraps(init_instance)
    def wrapper(
        host: local_server.Host, context: nova_context.RequestContext,
        instance: 'objects.Instance',
    ) -> ty.Any:
        try:
            return init_instance(host, context, instance)
        except exception.UnexpectedTaskStateError:
            instance.obj_reset_changes()
            instance.refresh()
            return init_instance(host, context, instance)

    return wrapper


def unbinding_ports(unshelve: Method) -> Method:
    """Decorate ``ComputeManager._unshelve_instance``.

    Upstream frees the allocation and the devices of an unshelve that fails,
    but leaves the ports bound to them.
    """
    @functools.wraps(unshelve)
    def wrapper(
        host: local_server.Host, context: nova_context.RequestContext,
        instance: 'objects.Instance', *args: object, **kwargs: object,
    ) -> None:
        try:
            unshelve(host, context, instance, *args, **kwargs)
        # In Nova 31, a wait that times out raises no subclass of Exception.
        except BaseException:
            if instance.host is None:
                undo.attempt(_unbind, host, context, instance)
            raise

    return wrapper


def _unbind(
    host: local_server.Host, context: nova_context.RequestContext,
    instance: 'objects.Instance',
) -> None:
    ports = host.network_api.list_ports(
        context, device_id=instance.uuid, fields=['id'])['ports']
    host.network_api.unbind_ports(
        context, [port['id'] for port in ports], detach=False)
