---
upgrade:
  - |
    The attach of a port with a guarantee now waits until Neutron has wired the
    port. If that does not happen within ``vif_plugging_timeout``, and
    ``vif_plugging_is_fatal`` is true, the attach is undone. To reply at once as
    before, set ``[port_resources] wait_for_vif_plugged = false`` on the compute
    hosts.
  - |
    The Neutron plugin now refuses a guarantee that cannot be booked, as Nova
    does. Nova also refuses a boot or an attach with the parent of a trunk whose
    subports ask for more than it has. To accept these, set ``[port_resources]
    unbookable_guarantees = allow`` in ``neutron.conf`` and ``nova.conf``.
  - |
    The Neutron plugin now enforces the unified limits that are registered for
    bandwidth and packet rate. Without an ``[oslo_limit]`` section it reads them
    with the credentials in ``[nova]``. To turn that off, set ``[port_resources]
    unified_limits = false`` in ``neutron.conf``. The plugin now requires
    ``oslo.limit``, and has no ``limits`` extra.
  - |
    Neutron no longer starts with the plugin if ``[nova]`` or ``[placement]``
    has no ``auth_type``. Give both sections credentials before you upgrade the
    plugin. The ``[nova]`` user must be allowed to show any server with its
    flavor's extra specs.
  - |
    If a server's flavor has ``group_policy=isolate``, an attach or a policy
    change that would put two of its guarantees on one resource provider is now
    refused. Resize the server to a flavor with ``group_policy=none`` to allow
    it. Servers whose ports already share a provider can move.
  - |
    ``nova-manage port_resources audit`` reports new kinds of drift, and so may
    exit with 3 on a cloud that was clean before. They are ``unwired``,
    ``stale-provider`` and ``port-of-deleted-server``. The ``server`` of a
    ``stale-provider`` row is null if nothing is allocated there. The commands
    exit with 2 if the configuration is wrong.
  - |
    ``[placement] allocation_conflict_retry_count`` in ``placement.conf`` can go
    back to its default once every Nova service and the Neutron plugin are
    upgraded.
fixes:
  - |
    Writes that overlap in Placement on MySQL or MariaDB no longer leave a link
    over-booked.
  - |
    The resource provider that a renamed bridge or NIC leaves behind is passed
    over, in attaches, boots, moves and policy changes.
  - |
    A server can move after its port's rule was set to 0, and can be resized on
    its own host without room for its guarantees twice.
  - |
    A guarantee that is raised while its server is being scheduled is allocated
    on the chosen host, or the boot or the move is refused.
  - |
    A container's port no longer blocks the policy changes on its network.
  - |
    A ``direct-physical`` port gets the PF whose bandwidth is allocated to it.
  - |
    The VFs of a deleted server are free at once, and no description makes Nova
    delete a user's port.
  - |
    The id of a port, a network or a server is accepted in capitals.
  - |
    ``nova-manage port_resources`` counts each repeated ``--host``,
    ``--instance`` and ``--drain``. ``usage --by-project`` counts a moving
    server once, and ``explain`` heeds limits, the host's state and
    ``max_unit``.
