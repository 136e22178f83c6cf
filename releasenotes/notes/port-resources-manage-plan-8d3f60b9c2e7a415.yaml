---
features:
  - |
    ``nova-manage port_resources plan`` finds a destination for each server of
    a host that is to be drained, or for enough servers to relieve every
    over-booked link, and prints the commands. ``explain`` takes names, and with
    ``--any-host`` lists the hosts that could take a server with a port.
  - |
    ``nova-manage port_resources usage`` also shows deficits, free VFs, totals
    for each physical network and project, and what ports request but do not
    hold. ``usage`` and ``audit`` take ``--format prometheus``, which needs the
    ``prometheus`` extra.
upgrade:
  - |
    ``nova-manage port_resources audit`` now reports a link on which more is
    allocated than it has as ``over-booked``, and exits with 3. ``usage`` now
    reads Neutron, and exits with 1 after its tables if Neutron does not answer.
