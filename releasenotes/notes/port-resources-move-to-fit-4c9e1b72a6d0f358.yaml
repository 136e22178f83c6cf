---
features:
  - |
    With ``[port_resources] move_to_fit = true``, an attach for which the
    server's host has no room live migrates the server to a host that has. The
    attach answers 409, and succeeds when it is tried again. The policy rule
    ``os_compute_api:os-attach-interfaces:move_to_fit`` says who may cause
    this, and the flavor extra spec ``port_resources:move_to_fit=false`` keeps
    a server where it is.
  - |
    The instance action of a refused attach now has the cause as its message,
    instead of ``Error``.
