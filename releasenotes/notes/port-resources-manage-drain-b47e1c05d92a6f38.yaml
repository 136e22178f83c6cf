---
features:
  - |
    ``nova-manage port_resources disable_link`` takes a bridge or a PF out of
    service, and ``enable_link`` puts it back. ``ports`` lists the ports that
    have a guarantee or a VF, and has a metric for billing.
  - |
    ``nova-manage port_resources drain`` moves the servers off hosts, off links
    or off what is over-booked, through the compute API and with your own
    credentials. ``plan`` takes the same targets, and ``plan --failover`` says
    whether the servers of each host could be evacuated.
  - |
    ``usage`` gives the largest port that each physical network can still take,
    and ``explain --policy`` shows where a policy change would fit.
upgrade:
  - |
    The free total of a physical network in ``usage`` now leaves out disabled
    links and the PFs that have no free VF, so an alert on it may fire sooner.
  - |
    A link is out of service only for the schedulers, the compute hosts and the
    Neutron plugins that have been upgraded.
other:
  - |
    ``usage`` and ``audit`` read a whole cloud in bulk, with up to four requests
    to Placement or Neutron at a time.
