# SPDX-License-Identifier: Apache-2.0
"""Hold what Nova, Placement and Neutron record about a server at one time."""

from collections import abc
import dataclasses
import functools

from nova.compute import vm_states
from nova.network.port_resources import server_ports
from nova import objects
from nova.port_resources import demand as port_demand
from nova.port_resources import drift as allocation_drift
from nova.scheduler.client.port_resources import api as placement_api

_SETTLED = frozenset({
    vm_states.ACTIVE, vm_states.PAUSED, vm_states.RESCUED, vm_states.SHELVED,
    vm_states.STOPPED, vm_states.SUSPENDED})
# A server in one of these may rightly have no allocation.
_SETTLED_IF_ALLOCATED = frozenset({vm_states.ERROR, vm_states.SOFT_DELETED})


@dataclasses.dataclass(frozen=True)
class ServerState:
    instance: 'objects.Instance'
    node_id: str
    allocation: placement_api.Allocation
    ports: server_ports.ServerPorts
    devices: abc.Sequence['objects.PciDevice']
    # What the scheduler books for the server, apart from its ports.
    flavor_resources: abc.Mapping[str, int]
    is_moving: bool
    # Where the node's disk comes from. Looked up only if the disk is amiss.
    disk_provider: str | None = None
    # The host that the server was evacuated from, while that is down, and the
    # part of the allocation that it frees when it comes back.
    awaited_host: str | None = None
    held_on_source: port_demand.Amounts = dataclasses.field(
        default_factory=port_demand.Amounts)
    # The guaranteed ports that should carry traffic, and have long been down.
    unwired: abc.Sequence[port_demand.Port] = ()

    @property
    def held(self) -> port_demand.Amounts:
        """The allocation, without what a move has left behind."""
        return self.allocation.amounts - self.held_on_source

    @property
    def is_settled(self) -> bool:
        """Whether nothing but an attach or detach can be changing it."""
        state = self.instance.vm_state
        return not self.is_moving and self.instance.task_state is None and (
            state in _SETTLED or (
                state in _SETTLED_IF_ALLOCATED and
                self.node_id in self.allocation.providers))

    @functools.cached_property
    def drift(self) -> allocation_drift.Drift:
        return allocation_drift.compare(
            self.held, self.ports.demands, self.flavor_resources)

    @property
    def pci_requests(self) -> list['objects.InstancePCIRequest']:
        requests = self.instance.pci_requests
        return requests.requests if requests else []

    @property
    def lost_port_ids(self) -> frozenset[str]:
        """The ports that are gone, and that the guest may still be using.

        Ports whose attach or detach has a journal record are left out.
        """
        held = {device.request_id for device in self.devices}
        in_guest = self.ports.cached | {
            r.requester_id for r in self.pci_requests if r.request_id in held}
        return self.ports.gone & in_guest - self.ports.busy

    @property
    def fingerprint(self) -> abc.Hashable:
        """A value that changes with the allocation or the ports' requests."""
        return (
            self.node_id, self.allocation.generation,
            frozenset(self.allocation.amounts.items()),
            frozenset(self.drift.wanted.items()),
            frozenset(
                g.id for d in self.ports.demands for g in d.unmapped_groups))

    def device_of(self, port_id: str) -> 'objects.PciDevice | None':
        """The device that the port's binding profile names."""
        profile = self.ports.by_id.get(port_id, {}).get('binding:profile')
        address = (profile or {}).get('pci_slot')
        return next((d for d in self.devices if d.address == address), None)
