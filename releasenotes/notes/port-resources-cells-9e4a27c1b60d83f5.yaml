---
features:
  - |
    ``tools/series check --tree DIR`` lists the functions that the series relies
    on and that a package's own patches have changed.
  - |
    The Neutron plugin has a ``debian/`` folder, from which to build a package.
upgrade:
  - |
    The Neutron plugin no longer uses ``[oslo_concurrency] lock_path``. Changes
    to one server take turns through Neutron's database, so upgrade the plugin
    on all the controllers before you rely on that.
  - |
    On Galera, Nova and the Neutron plugin now set ``wsrep_sync_wait`` on their
    connections, so a read waits for a node that lags. To choose another value,
    set ``mysql_wsrep_sync_wait`` in the section of that database.
fixes:
  - |
    On Galera, a node that lags no longer hides a record from an attach or a
    move, or an over-booked link from the writer that has to take it back.
  - |
    Overlapping policy changes on different Neutron controllers now leave the
    right allocation. With the plugin, Neutron also keeps a port's ``If-Match``
    when it retries an update, so two cells cannot both bind one port.
  - |
    Nova reads every page of Neutron's agents. With a low
    ``pagination_max_limit``, it took providers for stale that were not.
  - |
    A move no longer binds a port that the deletion of its server has just given
    back.
  - |
    Unified limits work with the oslo.limit of Nova 31 and Neutron 26.
  - |
    The audit no longer reports a healthy resize between cells as a dead move.
  - |
    A server with an SR-IOV port is now resized only within its cell. In another
    cell it lost its guest, and went to ``ERROR``.
  - |
    If a cell's database is down or hangs, the Neutron plugin refuses changes to
    that cell's servers alone, and ``nova-manage port_resources`` reports on the
    other cells.
  - |
    The functional fixtures work from an installed wheel.
