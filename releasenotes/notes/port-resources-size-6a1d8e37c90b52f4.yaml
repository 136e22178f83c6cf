---
upgrade:
  - |
    The Neutron plugin refuses a change to a network's policy or to a rule that
    would affect more than 1,000 servers. ``[port_resources]
    max_servers_per_change`` in ``neutron.conf`` sets that limit.
fixes:
  - |
    A server with several guaranteed ports is now scheduled quickly on hosts
    with many links. Placement is no longer asked for every combination of
    links, and the query stays below Apache's limit of 8,190 bytes however many
    ports the server has.
  - |
    ``[scheduler] max_placement_results`` now also applies to a guarantee on a
    network with several segments, and no longer hides a link from an attach.
  - |
    The audit reads Placement once for each resource provider, instead of once
    for each server.
