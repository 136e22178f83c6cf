---
features:
  - |
    ``tools/series check --tree DIR`` lists the functions that the series relies
    on and that a package's own patches have changed.
fixes:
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
