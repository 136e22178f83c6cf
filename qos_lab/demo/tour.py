# SPDX-License-Identifier: Apache-2.0
"""The steps of the demo."""

from collections import abc

from qos_lab import links
from qos_lab import service_config
from qos_lab import topology
from qos_lab.demo import stage

BRIDGE_KBPS = 30_000
_DIRECT_KBPS = 6_000
_NETWORK_KBPS = 10_000
_RAISED_KBPS = 20_000
TOO_MANY_KBPS = 500_000
_LEAKED_KBPS = 15_000
_BOOT = f'server create --flavor c1 --image {topology.IMAGE}'

Step = tuple[str, abc.Callable[[], None]]


def policy_name(kbps: int) -> str:
    return f'{kbps // 1000}-mbps'


class Tour:
    """Each step keeps ``_kbps`` at what the cloud should hold in all."""

    INTRODUCTION = (
        'Starting a cloud on this machine. Keystone, Placement, Glance, '
        'Neutron and Nova are real; the hypervisor and the L2 agents are '
        'simulated.'
    )
    _BRIDGE_KPPS = 200
    _NETWORKS = {
        'bridged': topology.BRIDGE_PHYSNET,
        'sriov': topology.SRIOV_PHYSNET,
    }
    _PORTS_TO_DETACH = {'web': BRIDGE_KBPS, 'fast1': _DIRECT_KBPS}

    def __init__(self, on: stage.Stage) -> None:
        self._stage = on
        self._cloud = on.cloud
        self._say = on.screen.say
        self._openstack = on.openstack
        self._kbps = 0

    def run(self) -> None:
        self._prepare()
        steps = (
            ('Boot a server', self._boot),
            *self._attach_steps(),
            ('Use a guaranteed network', self._use_network),
            ('Change a policy', self._change_policy),
            ('Find a leak and repair it', self._repair_leak),
            ('Detach', self._detach),
            ('Delete the servers', self._delete),
        )
        for number, (title, step) in enumerate(steps, 1):
            self._stage.screen.heading(f'{number}. {title}')
            step()
            self._stage.balance(self._kbps)

    def _attach_steps(self) -> list[Step]:
        return [
            ('Attach a port on the bridge', self._attach_bridge_port),
            ('Attach two SR-IOV ports', self._attach_direct_ports),
            ('Be refused', self._be_refused),
        ]

    def _prepare(self) -> None:
        self._stage.screen.heading('What the operator has set up')
        policies = {
            kbps: self._cloud.create_policy(
                kbps,
                kpps=self._BRIDGE_KPPS if kbps == BRIDGE_KBPS else 0,
                name=policy_name(kbps),
            )
            for kbps in (
                _DIRECT_KBPS,
                _NETWORK_KBPS,
                _RAISED_KBPS,
                BRIDGE_KBPS,
                TOO_MANY_KBPS,
            )
        }
        for name, physnet in self._NETWORKS.items():
            self._cloud.create_network(physnet, name=name)
        self._cloud.create_network(policy=policies[_NETWORK_KBPS], name='gold')
        plain = ', '.join(f'"{name}"' for name in self._NETWORKS)
        self._say(
            f'The networks {plain} and "gold", and policies that '
            f'guarantee outgoing bandwidth: '
            f'{", ".join(map(policy_name, policies))}. You are a plain member '
            f'of a project. The bars are read from Placement.'
        )

    def _boot(self) -> None:
        self._openstack(f'{_BOOT} --no-network vm1')
        self._cloud.wait_for_server(self._stage.server_id('vm1'))

    def _attach_bridge_port(self) -> None:
        rate = f' and {self._BRIDGE_KPPS} kpps' if self._BRIDGE_KPPS else ''
        self._say(
            f'The policy guarantees {BRIDGE_KBPS:,} kbps{rate}. Nova books '
            f'that before it plugs the port.'
        )
        self._openstack(
            f'port create --network bridged '
            f'--qos-policy {policy_name(BRIDGE_KBPS)} web'
        )
        self._openstack('server add port vm1 web')
        self._kbps += BRIDGE_KBPS

    def _create_direct_port(self, name: str) -> None:
        self._openstack(
            f'port create --network sriov --vnic-type direct '
            f'--qos-policy {policy_name(_DIRECT_KBPS)} {name}'
        )

    def _attach_direct_ports(self) -> None:
        self._say(
            f'Each wants {_DIRECT_KBPS:,} kbps and a card has '
            f'{topology.PF_KBPS:,}, so they must land on different cards.'
        )
        for name in ('fast1', 'fast2'):
            self._create_direct_port(name)
            self._openstack(f'server add port vm1 {name}')
            self._kbps += _DIRECT_KBPS
        guest = self._cloud.guest(self._stage.server_id('vm1'))
        for interface in guest.interfaces if guest else ():
            if interface.pf:
                self._say(
                    f'The guest has VF {interface.pci_slot} of {interface.pf}.'
                )

    def _be_refused(self) -> None:
        self._say(
            'Each card has a VF left, but not the bandwidth for a third '
            'such port. The refusal leaves nothing behind.'
        )
        self._create_direct_port('fast3')
        self._openstack('server add port vm1 fast3', refused=400)

    def _use_network(self) -> None:
        self._say(
            f'"gold" guarantees {_NETWORK_KBPS:,} kbps to each of its ports. '
            f'Nova creates the port first and then books it, at attach and '
            f'at boot.'
        )
        self._openstack('server add network vm1 gold')
        self._openstack(f'{_BOOT} --network gold vm2')
        self._cloud.wait_for_server(self._stage.server_id('vm2'))
        self._kbps += 2 * _NETWORK_KBPS

    def _change_policy(self) -> None:
        if not service_config.neutron_plugin_loaded(self._cloud.lab.state):
            self._say(
                'Skipped: this needs the port_resources plugin, which '
                'Neutron has not loaded.'
            )
            return
        self._say(
            "A network's new policy is booked for both of its ports. One "
            'that does not fit is refused, and neither port changes.'
        )
        self._openstack(
            f'network set --qos-policy {policy_name(_RAISED_KBPS)} gold'
        )
        self._kbps += 2 * (_RAISED_KBPS - _NETWORK_KBPS)
        self._openstack(
            f'network set --qos-policy {policy_name(TOO_MANY_KBPS)} gold',
            refused=409,
        )

    def _repair_leak(self) -> None:
        self._say(
            f'The demo books {_LEAKED_KBPS:,} kbps in Placement that no port '
            f'asks for, as a failed attach on stock Nova leaves behind.'
        )
        self._leak(self._stage.server_id('vm1'))
        self._stage.screen.bars(self._cloud.read_links())
        self._say(
            'By default the compute host repairs this by itself. Here that '
            'is switched off, and the operator does it.'
        )
        self._stage.nova_manage('port_resources audit', exits=3)
        self._stage.nova_manage('port_resources audit --repair', exits=0)

    def _leak(self, server: str) -> None:
        placement = self._cloud.admin.placement
        held = placement.get(f'/allocations/{server}')
        if held['consumer_type'] == 'unknown':  # Read, but never written.
            held['consumer_type'] = 'INSTANCE'
        shares = [share['resources'] for share in held['allocations'].values()]
        bridge = max(shares, key=lambda share: share.get(links.EGRESS, 0))
        bridge[links.EGRESS] += _LEAKED_KBPS
        placement.put(f'/allocations/{server}', held)

    def _detach(self) -> None:
        self._say('A detach frees what that port held, and nothing else.')
        for name, kbps in self._PORTS_TO_DETACH.items():
            self._openstack(f'server remove port vm1 {name}')
            self._kbps -= kbps

    def _delete(self) -> None:
        self._openstack('server delete vm1 vm2')
        self._kbps = 0
