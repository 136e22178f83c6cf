# SPDX-License-Identifier: Apache-2.0
"""The demo's steps on the real lab, which has no SR-IOV or packet rate."""

from qos_lab import cloud
from qos_lab import topology
from qos_lab.demo import tour
from qos_lab.real import switch


class RealTour(tour.Tour):
    INTRODUCTION = (
        'Starting a cloud on this machine. Keystone, Placement, Glance, '
        'Neutron, Nova, libvirt, QEMU and OVN are all real. Each of the two '
        'hosts has its own namespaces, with no route out.'
    )
    _BRIDGE_KPPS = 0
    _NETWORKS = {'bridged': topology.BRIDGE_PHYSNET}
    _PORTS_TO_DETACH = {'web': tour.BRIDGE_KBPS}

    def _attach_steps(self) -> list[tour.Step]:
        return [
            ('Attach a port on the bridge', self._attach_bridge_port),
            ('Look at the guest and the switch', self._inspect),
            ('Be refused', self._be_refused),
        ]

    def _boot(self) -> None:
        super()._boot()
        kernel = self._cloud.in_guest(
            self._stage.server_id('vm1'), 'uname -sr'
        )
        self._say(f'The guest runs {kernel}, and has no NIC yet.')

    def _inspect(self) -> None:
        c, server = self._cloud, self._stage.server_id('vm1')
        (port,) = c.member.neutron.get('/ports', name='web')['ports']
        address = port['fixed_ips'][0]['ip_address']

        def leased() -> str | None:
            listed = c.in_guest(server, 'ip -4 -o address')
            lines = (x for x in listed.splitlines() if f' {address}/' in x)
            return next(lines, None)

        nic = cloud.wait_until(leased, 'the guest to get its address').split()
        self._say(f'The guest has a new NIC, {nic[1]}. OVN gave it {nic[3]}.')
        self._say(f'Neutron says that the port is {port["status"]}.')
        host = c.server(server)['OS-EXT-SRV-ATTR:host']
        for queue in switch.read(c.lab.folder, host).queues:
            self._say(
                f'On {host}, the uplink of {queue.bridge} has a queue for it '
                f'with a minimum rate of {queue.kbps:,} kbps. This switch '
                f'runs in user space, where it makes the queue but does not '
                f'enforce it.'
            )

    def _be_refused(self) -> None:
        self._say(
            f'The bridge has {topology.BRIDGE_KBPS:,} kbps in all. The '
            f'refusal leaves nothing behind.'
        )
        self._openstack(
            f'port create --network bridged '
            f'--qos-policy {tour.policy_name(tour.TOO_MANY_KBPS)} greedy'
        )
        self._openstack('server add port vm1 greedy', refused=400)
