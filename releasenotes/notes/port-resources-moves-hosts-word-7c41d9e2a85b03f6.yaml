---
features:
  - |
    The port resource audit has three new kinds of drift. ``unclaimed-vf`` is a
    VF that a port uses and its server does not hold, and is repaired.
    ``wrong-host`` and ``no-binding`` are ports that are not bound on their
    server's host, and are reported.
upgrade:
  - |
    A compute service no longer resumes the confirmation of a resize, a revert
    or the offload of a shelved server when it starts, because each of those
    can destroy the only copy of a guest. Such a server stays as stock Nova
    leaves it. ``nova-manage port_resources audit`` exits with 3, and its note
    says what to do.
  - |
    A dead move is repaired only if each of its hosts runs this release and
    answers. Until then it is reported. A host that runs the previous release
    of the series still resumes those steps, and still repairs moves without
    asking. Set ``[port_resources] audit_mode = report`` on such hosts before
    you next restart them, and upgrade the conductors first.
  - |
    The audit now reports a dead move for as long as a volume may have the wrong
    attachment, or a second guest is running, or no host has a guest. It may
    therefore exit with 3 for servers that it passed before.
fixes:
  - |
    A reset of a server's state or a soft delete during a move no longer makes
    the audit take the destination's bindings, VFs and allocation from a guest
    that is still migrating. A failed live migration no longer deletes a port's
    active binding.
  - |
    ``resume_guests_state_on_host_boot`` no longer starts a second guest on the
    source of a live migration that finished while ``nova-compute`` was down.
  - |
    The destination's resource tracker no longer frees the VF that a live
    migration has just claimed.
  - |
    A move, a shelve or a deletion by a user who cannot see a port's binding
    profile no longer wipes that profile.
  - |
    A boot that loses the race for a port no longer unbinds it from the server
    that won.
  - |
    ``nova-manage placement audit --delete`` spares the allocations of a server
    that is being built, or whose move begins while the command runs. It deletes
    nothing while a cell does not answer.
