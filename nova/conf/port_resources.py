# SPDX-License-Identifier: Apache-2.0
"""Define the [port_resources] options."""

from oslo_config import cfg

port_resources_group = cfg.OptGroup(
    'port_resources',
    title='Port resource options',
    help="""
How the bandwidth and packet rate that Neutron ports guarantee are booked in
Placement and kept in step with the ports.
""")

ALL_OPTS = [
    cfg.StrOpt(
        'audit_mode',
        default='repair',
        choices=[
            ('repair', 'Log each difference and repair those that are safe.'),
            ('report', 'Log each difference and change nothing.'),
            ('off', 'Do not run the audit.'),
        ],
        help="""
What nova-compute does when a server's allocation or PCI devices differ from
its ports, or when it finds an attach or detach that a crash cut short.
"""),
    cfg.IntOpt(
        'audit_interval',
        default=300,
        min=1,
        help="""
Seconds between two passes of the audit. A pass also runs at start-up.
"""),
    cfg.IntOpt(
        'audit_settle_time',
        default=15,
        min=0,
        help="""
Seconds for which a difference must stay the same before the audit, or
``nova-manage port_resources audit --repair``, changes an allocation or takes a
port or a PCI device from a server.

Neutron writes to Placement before it commits a policy change, so a younger
difference may be a change in progress. Keep this longer than Neutron's
slowest request.
"""),
    cfg.IntOpt(
        'audit_stop_threshold',
        default=5,
        min=1,
        help="""
The audit repairs nothing on a host if Neutron lacks ports of this many of its
servers, or twice this many ports. A fault in Neutron is then more likely than
so many deletions of which Nova never heard.

``nova-manage port_resources audit --repair --instance`` is not limited by it.
"""),
    cfg.IntOpt(
        'move_wait_timeout',
        default=180,
        min=0,
        help="""
Seconds that a migration, a resize or a rebuild waits for the server's attaches
and detaches to end. After that it fails, and the server stays as it was.

Keep this longer than ``[libvirt] device_detach_attempts`` times
``device_detach_timeout``. Set this on nova-conductor.
"""),
    cfg.BoolOpt(
        'move_to_fit',
        default=False,
        help="""
If a server's host has no room for a port that is being attached, live migrate
the server to a host that has, and attach the port there. Set this on nova-api.

The policy rule ``os_compute_api:os-attach-interfaces:move_to_fit`` says who
may cause such a migration. A locked server is never moved, and neither is one
whose flavor has the extra spec ``port_resources:move_to_fit=false``. A live
migration unplugs a server's VFs for a while, so a server that has any is moved
only if that extra spec is true.
"""),
    cfg.IntOpt(
        'move_to_fit_timeout',
        default=45,
        min=0,
        help="""
Seconds, from its start, that an attach waits for such a migration. After that
it answers 409, and the user tries again once the server is ACTIVE. The attach
itself follows the wait, so keep this well below the time-out of any proxy in
front of nova-api.
"""),
    cfg.IntOpt(
        'move_to_fit_waiters',
        default=4,
        min=0,
        help="""
How many attaches may wait for such a migration on one API host. The others
answer 409 at once. Each takes a worker, so keep this below their number.

The workers count together through ``[oslo_concurrency] lock_path``. If that is
not set, each process counts for itself.
"""),
    cfg.IntOpt(
        'request_timeout',
        default=120,
        min=1,
        help="""
Seconds that an attach, a detach or the audit waits for one answer from Neutron
or Placement, where that service's own ``timeout`` option is not set.
"""),
    cfg.BoolOpt(
        'wait_for_vif_plugged',
        help="""
Whether an interface attach answers only once Neutron has reported the port as
wired. It waits at most ``[DEFAULT] vif_plugging_timeout`` seconds. Set this on
nova-compute.

If this is unset, only the attach of a port with a guarantee waits, and
``[DEFAULT] vif_plugging_is_fatal`` says whether a port that is not wired is
taken away again. If it is true, every attach waits, and is undone in that
case. If it is false, no attach waits.
"""),
    cfg.StrOpt(
        'create_ports_early',
        default='guaranteed',
        choices=[
            ('guaranteed', 'For networks that have a minimum rule.'),
            ('always', 'For every network.'),
            ('never', 'For none. A boot on a network that has a minimum '
                      'rule is refused.'),
        ],
        help="""
When nova-conductor creates a new server's ports before it asks the scheduler,
so that their guarantees and segments steer the choice of host.

Give this the same value on nova-api and nova-conductor.
"""),
    cfg.StrOpt(
        'unbookable_guarantees',
        default='refuse',
        choices=[
            ('refuse', 'A boot and an attach are refused.'),
            ('allow', 'They succeed, and nothing is allocated for it.'),
        ],
        help="""
What to do with a guarantee on a network for which no host reports a resource
provider, such as a tunnelled one, and with the guarantees of a trunk's
subports beyond their parent's. Only the data plane can enforce those.

A server that already has such a port can move with either value. Give this the
same value on every Nova service, and in neutron.conf if Neutron has the
port_resources plugin. Upgrade every compute service before you set ``allow``.
"""),
    cfg.BoolOpt(
        'bind_ports_early',
        default=False,
        help="""
Let nova-conductor bind a new server's normal ports as soon as a host is
chosen, so that a failed bind moves on to the next host without a trip to the
compute service. This covers the ports that it created, and the user's.
"""),
]


def register_opts(conf: cfg.ConfigOpts) -> None:
    conf.register_group(port_resources_group)
    conf.register_opts(ALL_OPTS, group=port_resources_group)


def list_opts() -> dict[cfg.OptGroup, list[cfg.Opt]]:
    return {port_resources_group: ALL_OPTS}
