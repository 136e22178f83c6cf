---
features:
  - |
    The new ``neutron-port-resources`` distribution adds the Neutron service
    plugin ``port_resources``. When the QoS policy of a bound port or of its
    network changes, the plugin either updates the server's allocation in
    Placement or refuses the change. It also does so when a port gets its first
    guarantee or a new kind of guarantee, or falls back to its network's policy.
    A change to a network applies to all of its ports or to none, and the ports
    keep their ``binding:profile``.
upgrade:
  - |
    Stock Neutron accepts some policy changes without updating Placement. With
    ``port_resources`` loaded, such a change is refused with HTTP 409 if the
    guarantee does not fit, if the port's resource provider is not certain, or
    if its server is being moved. It is refused with HTTP 503 if Placement or
    the compute API is down. The user in the ``[nova]`` section of
    ``neutron.conf`` must be allowed to list the servers and migrations of all
    projects.
