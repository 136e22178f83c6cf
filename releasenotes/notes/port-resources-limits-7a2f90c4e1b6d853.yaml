---
features:
  - |
    Unified limits on bandwidth and packet rate now apply to an attach, to a
    boot on a guaranteed network and to an unshelve. The Neutron plugin applies
    them to changes of a QoS policy too.
  - |
    With the Neutron plugin, a minimum rule of a policy that is in use can be
    added, edited or deleted. The change is allocated for every bound port, or
    refused with 409. An admin is told which ports do not fit.
  - |
    ``[port_resources] unbookable_guarantees``, in Nova and in the Neutron
    plugin, says whether to refuse or allow a guarantee that Placement cannot
    hold. That is one on a network for which no host reports a resource
    provider, or those of a trunk's subports beyond their parent's.
    ``nova-manage port_resources audit`` lists such ports.
upgrade:
  - |
    Give ``[port_resources] unbookable_guarantees`` the same value in
    ``nova.conf`` and ``neutron.conf``. ``nova-status upgrade check`` lists the
    networks on which ``refuse`` makes boots fail.
fixes:
  - |
    A server can now move if one of its ports has a guarantee on a network for
    which no host reports a resource provider.
