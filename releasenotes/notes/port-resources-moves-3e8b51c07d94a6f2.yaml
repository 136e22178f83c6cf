---
features:
  - |
    The port resource audit reports a migration that a crash has cut short as
    ``dead-move``, and repairs it if its hosts say that it has stopped and that
    exactly one of them has the current guest. The server then takes ports and
    QoS policy changes again.
upgrade:
  - |
    A migration, a resize or a rebuild now waits for the server's attaches and
    detaches to end, for up to ``[port_resources] move_wait_timeout`` seconds.
fixes:
  - |
    A move is scheduled for the ports that the server has now. A detached SR-IOV
    port, a deleted port or a minimum rule of zero no longer makes a migration,
    an unshelve or the revert of a resize fail.
  - |
    A migration, a resize or an unshelve that fails before the guest is touched
    no longer puts the server in ``ERROR``.
  - |
    A port can be attached on a host where a failed live migration left an
    inactive binding. A port that Nova created, and that has become the parent
    of a trunk, is unbound when it is detached or its server is deleted.
  - |
    ``nova-manage placement heal_allocations --force`` keeps a server's
    guarantees, and ``nova-manage placement audit --delete`` spares the
    allocations of a server that is moving.
  - |
    The resource tracker's periodic task no longer frees the PCI devices of a
    server whose resize is being reverted, or that has just arrived.
