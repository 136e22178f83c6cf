---
upgrade:
  - |
    A detach, or the deletion of a server, now deletes a port only if a record
    shows that Nova created it. A port that merely has the server as its
    ``device_id`` is unbound instead.
  - |
    The port resource audit repairs nothing unless the ``[neutron]`` user sees
    this region's ports as an admin, and ``nova-status upgrade check`` warns if
    it does not. The audit also stops on a host where Neutron lacks ports of
    ``[port_resources] audit_stop_threshold`` servers.
fixes:
  - |
    A detach that the guest does not answer is reported by the audit as an
    unfinished operation, and is finished once the guest lets go of the port or
    is restarted. It does not hold up a reboot, a stop or a deletion.
  - |
    Cleaning up a server leaves alone a port, a tap or a VF that another server
    has taken since.
