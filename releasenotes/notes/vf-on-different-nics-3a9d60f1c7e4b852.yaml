---
features:
  - |
    SR-IOV ports of one server that have the same Neutron tag ``apart:NAME`` get
    VFs of different PFs, at an attach, a boot and every move.
upgrade:
  - |
    A port that already has a tag which starts with ``apart:``, in any letter
    case, is now kept apart, or refused if that cannot be done. Rename such tags
    before you upgrade if they mean something else. A server with such a port is
    scheduled only to compute hosts that have been upgraded.
