---
features:
  - |
    With ``[port_resources] move_to_fit = true``, an attach for which the
    server's host has no room live migrates the server to a host that has, and
    attaches the port there. The policy rule
    ``os_compute_api:os-attach-interfaces:move_to_fit`` says who may cause
    this, and the flavor extra spec ``port_resources:move_to_fit=false`` keeps
    a server where it is.
  - |
    The instance action of a refused attach now has the cause as its message,
    instead of ``Error``.
upgrade:
  - |
    With ``move_to_fit``, an attach now waits for the migration and answers 200.
    It answers 409 only after ``[port_resources] move_to_fit_timeout``, or if
    ``move_to_fit_waiters`` others are waiting. Set the second option to 0 if
    your clients need the 409 at once.
  - |
    A server that has a VF is now moved to fit only if its flavor has
    ``port_resources:move_to_fit=true``, because a live migration unplugs its
    VFs for a while. A server gets that extra spec at its boot or its next
    resize.
