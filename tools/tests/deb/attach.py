# SPDX-License-Identifier: Apache-2.0
"""Attach a guaranteed port with the installed packages, inside the chroot."""

import importlib.util

from qos_lab import cloud
from qos_lab import lab

for package in ('nova', 'neutron_port_resources'):
    print(importlib.util.find_spec(package).origin)

with (
    lab.temporary(progress=print, directory='/root/lab') as running,
    cloud.Cloud(running) as c,
):
    server = c.create_server()
    # Stock Nova refuses to attach a network that has a guarantee.
    network = c.create_network(policy=c.create_policy(1000))
    port = c.attach(server, network=network)
    print('attached:', c.booked(server), c.problems())
    policy = c.create_policy(2000)
    c.set_policy(port, policy)
    # Stock Neutron refuses to edit the rule of a bound port.
    c.edit_rule(policy, 3000)
    print('raised:', c.booked(server), c.problems())
    c.detach(server, port)
    print('detached:', c.booked(server), c.problems())
