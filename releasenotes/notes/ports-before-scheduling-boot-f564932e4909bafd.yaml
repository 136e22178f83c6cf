---
features:
  - |
    A server can be booted on a network whose QoS policy has a minimum
    bandwidth or packet rate rule. ``nova-conductor`` creates the port before
    scheduling, so the scheduler chooses a host with room for the guarantee and
    allocates it in Placement. A reschedule reuses the port. ``[port_resources]
    create_ports_early`` extends this to all networks, or turns it off.
  - |
    With ``[port_resources] bind_ports_early``, the conductor also binds a new
    server's normal ports. If a binding fails, it tries the next host at once.
upgrade:
  - |
    ``nova-conductor`` now needs the ``[neutron]`` credentials. Without them it
    refuses a boot on a network with a guarantee. For other networks it logs a
    warning, and ``nova-compute`` creates the ports as before. A boot on a
    network with a guarantee also needs an upgraded compute service.
    ``nova-status upgrade check`` warns if either is missing.
fixes:
  - |
    When a non-admin user boots a server on a network with a minimum bandwidth
    or packet rate rule, the boot no longer succeeds with nothing allocated. It
    fails if no host has room for the guarantee.
