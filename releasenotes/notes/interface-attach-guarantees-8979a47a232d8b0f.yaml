---
features:
  - |
    Attaching a port with a guaranteed minimum bandwidth or packet rate now
    tries every suitable resource provider of the server's host. An SR-IOV port
    gets a VF of the PF whose bandwidth is allocated to it. A network whose QoS
    policy has such a guarantee can be attached too.
  - |
    With ``[port_resources] wait_for_vif_plugged``, an attach replies only after
    Neutron has sent the ``network-vif-plugged`` event for the port.
upgrade:
  - |
    When a non-admin user attached a network with a minimum bandwidth or packet
    rate rule, the attach used to succeed with nothing allocated in Placement.
    The guarantee is now allocated. The attach is refused with HTTP 400 if the
    host has no room for it, or has not been upgraded.
  - |
    The API now waits up to ``long_rpc_timeout`` for an attach.
  - |
    On MySQL and MariaDB, set ``[placement] allocation_conflict_retry_count`` to
    1 in ``placement.conf``. Otherwise, when Placement retries a write, it can
    allocate more than a resource provider has.
fixes:
  - |
    A failed attach leaves no allocation, VF, PCI request, binding or guest
    device behind, and its error says why it failed.
other:
  - |
    The number of Neutron requests that an attach or detach makes no longer
    grows with the number of ports on the server.
