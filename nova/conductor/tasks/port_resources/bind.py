# SPDX-License-Identifier: Apache-2.0
"""Bind a new server's ports from the conductor: ``bind_ports_early``."""

from collections import abc

from oslo_log import log as logging
from oslo_serialization import jsonutils

import nova.conf
from nova import context as nova_context
from nova import exception
from nova.network import constants
from nova.network import model
from nova.network.port_resources import binding as port_binding
from nova.network.port_resources import client as port_client
from nova.network.port_resources import early_binding
from nova.network.port_resources import early_plan
from nova.network.port_resources import early_ports
from nova.network.port_resources import port_origin
from nova import objects
from nova.objects import fields
from nova.port_resources import demand as port_demand
from nova.port_resources import undo
from nova.scheduler.client import report

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)


class BindPortsTask:
    """Binds those of one server's ports that need nothing from its host."""

    def __init__(
        self, context: nova_context.RequestContext,
        report_client: report.SchedulerReportClient,
        instance: 'objects.Instance',
        requested_networks: 'objects.NetworkRequestList | None',
    ) -> None:
        self._binder = early_binding.BootBinder(context, report_client)
        self._instance = instance
        self._requested = requested_networks
        self._client = port_client.PortClient(context)

    def bind_to(
        self, cell_context: nova_context.RequestContext,
        selection: 'objects.Selection',
    ) -> None:
        """Bind all of the ports to a host that is already claimed, or none.

        :raises: PortBindingFailed if another host might do.
        """
        if not CONF.port_resources.bind_ports_early:
            return
        created = [port.id for port in early_ports.recorded(self._instance)]
        ports = self._bindable_ports(created)
        if not ports or _is_bare_metal(cell_context, selection):
            return

        early_ports.record_borrowed(self._instance, (
            port['id'] for port in ports if port['id'] not in created))
        claim = jsonutils.loads(selection.allocation_request or 'null') or {}
        mapping = {
            group: providers[0]
            for group, providers in claim.get('mappings', {}).items()}
        with undo.Undo() as stack:
            for port in ports:
                demand = port_demand.PortDemand.from_port(port)
                demand = demand.mapped_to(mapping)
                # Skip a port that gained a guarantee after scheduling. The
                # compute service refuses it.
                if not demand.unmapped_groups:
                    # A bind can fail after it took effect.
                    stack.add(self._restore, port)
                    self._bind(port, demand, selection, port['id'] in created)
            stack.pop_all()

    def _bindable_ports(self, created: list[str]) -> list[port_demand.Port]:
        given = [
            request.port_id for request in self._requested or ()
            if request.port_id]
        try:
            ports = self._client.find('ports', 'id', created + given)
        except exception.PortServiceUnavailable as error:
            LOG.warning(
                'Leaving the binding of ports to nova-compute, as %s.',
                'nova-conductor has no working Neutron credentials'
                if isinstance(error.__cause__, early_plan.BAD_CREDENTIALS)
                else 'Neutron did not answer', instance=self._instance)
            return []
        return [
            port for port in ports
            if _is_normal(port) and self._is_ours_to_bind(port, created)]

    def _is_ours_to_bind(
        self, port: port_demand.Port, created: abc.Container[str],
    ) -> bool:
        if port['id'] in created:
            return port['device_id'] in ('', self._instance.uuid)
        return port['tenant_id'] == self._instance.project_id and not any(
            port.get(field) for field in (
                'device_id', 'device_owner', constants.BINDING_HOST_ID))

    def _bind(
        self, port: port_demand.Port, demand: port_demand.PortDemand,
        selection: 'objects.Selection', is_created: bool,
    ) -> None:
        # Service subnets and distributed routers go by the owner that comes
        # with the host. A user's port gets no device_id yet, which keeps it
        # out of reach of everything that deletes the server's ports.
        changes = {
            constants.BINDING_HOST_ID: selection.service_host,
            'device_owner': f'compute:{selection.availability_zone}'}
        if is_created:
            changes['description'] = port_origin.UNADOPTED
        self._binder.bind(
            port, changes, demand,
            may_readdress=is_created or not port.get('fixed_ips'))

    def _restore(self, before: port_demand.Port) -> None:
        port = self._client.port(before['id'])
        if not port or port['device_id'] != before['device_id']:
            return
        if port.get('fixed_ips') and not before.get('fixed_ips'):
            port_binding.unbind_from_host(self._client, port, fixed_ips=[])
        elif port.get(constants.BINDING_HOST_ID):
            port_binding.unbind_from_host(self._client, port)


def _is_normal(port: port_demand.Port) -> bool:
    # The other types bind to a device, which only the host can claim.
    vnic_type = port.get('binding:vnic_type', model.VNIC_TYPE_NORMAL)
    return bool(vnic_type == model.VNIC_TYPE_NORMAL)


def _is_bare_metal(
    cell_context: nova_context.RequestContext, selection: 'objects.Selection',
) -> bool:
    # Ironic binds, to a host id of its own, once the node is deployed.
    node = objects.ComputeNode.get_by_uuid(
        cell_context, selection.compute_node_uuid)
    return bool(node.hypervisor_type == fields.HVType.IRONIC)
