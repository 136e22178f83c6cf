---
features:
  - |
    Attaching a port with a guaranteed minimum bandwidth or packet rate now
    tries every suitable resource provider of the server's host. An SR-IOV port
    gets a VF of the PF whose bandwidth is allocated to it. A network whose QoS
    policy has such a guarantee can be attached too.
  - |
    An attach can wait until Neutron has wired the port. See ``[port_resources]
    wait_for_vif_plugged``.
upgrade:
  - |
    When a non-admin user attached a network with a minimum bandwidth or packet
    rate rule, the attach used to succeed with nothing allocated in Placement.
    The guarantee is now allocated. The attach is refused with HTTP 400 if the
    host has no room for it, or has not been upgraded.
  - |
    The API now waits up to ``long_rpc_timeout`` for an attach.
fixes:
  - |
    A failed attach leaves no allocation, VF, PCI request, binding or guest
    device behind, and its error says why it failed.
other:
  - |
    The number of Neutron requests that an attach or detach makes no longer
    grows with the number of ports on the server.
