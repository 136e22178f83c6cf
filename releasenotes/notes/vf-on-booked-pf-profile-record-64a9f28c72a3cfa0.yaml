---
features:
  - |
    If Neutron supports resource requests, Nova records the parent interface of
    an SR-IOV port's VF in the port's ``binding:profile``, as ``parent_ifname``
    and ``parent_ifname_for``. If the port gains a guarantee while it is bound,
    the ``port_resources`` Neutron plugin can then allocate it on the right PF.
