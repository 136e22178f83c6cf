---
upgrade:
  - |
    A detach, or the deletion of a server, now deletes a port only if a record
    shows that Nova created it. A port that merely has the server as its
    ``device_id`` is unbound instead.
  - |
    The port resource audit repairs nothing unless the ``[neutron]`` user can
    see this region's ports as an admin. ``nova-status upgrade check`` warns if
    that user cannot. The audit also repairs nothing on a host if ports of
    ``[port_resources] audit_stop_threshold`` or more of its servers are missing
    from Neutron.
fixes:
  - |
    If a guest does not respond to a detach, the audit reports an unfinished
    operation. It finishes the detach once the guest releases the interface or
    is restarted. Such a detach does not delay a reboot, a stop or a deletion.
  - |
    When Nova cleans up a server, it no longer touches a port, a tap device or a
    VF that another server has taken in the meantime.
