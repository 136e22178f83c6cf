# SPDX-License-Identifier: Apache-2.0
"""The ``qos-lab`` command."""

import argparse
from collections import abc
import io
import os
import shlex
import signal
import sys
import types

import prettytable

from qos_lab import commands as lab_commands
from qos_lab import errors
from qos_lab import lab
from qos_lab import options
from qos_lab import topology
from qos_lab.bench import command as bench
from qos_lab.demo import command as demo
from qos_lab.real import install
from qos_lab.real import namespaces
from qos_lab.soak import command as soak

_NOT_RUNNING = 3


class _Interrupted(KeyboardInterrupt):
    """A signal asked us to end; clean up as for Ctrl-C."""


def _interrupt(number: int, frame: types.FrameType | None) -> None:
    raise _Interrupted(number)


def _say(text: str) -> None:
    print(text, flush=True)


def _lab(args: argparse.Namespace) -> lab.Lab:
    state_home = os.environ.get('XDG_STATE_HOME') or '~/.local/state'
    return lab.Lab(args.dir or os.path.join(state_home, 'qos-lab'), _say)


def _options(args: argparse.Namespace) -> options.Options:
    return options.Options(
        base_port=args.base_port,
        nova_python=args.nova_python,
        stock_neutron=args.stock_neutron,
        settings=tuple(args.settings),
        shared_storage=args.shared_storage,
        database_url=args.database_url,
        transport_url=args.transport_url,
        compute_pythons=dict(
            text.partition('=')[::2] for text in args.compute_pythons
        ),
        real=args.real,
        unified_limits=args.unified_limits,
        cells=args.cells,
        neutron_servers=args.neutron_servers,
    )


def _up(args: argparse.Namespace) -> int:
    cloud = _lab(args)
    cloud.up(_options(args))
    clouds = shlex.quote(str(cloud.folder.clouds_yaml))
    root = shlex.quote(str(cloud.folder.root))
    _say(
        f'\nUse it:   export OS_CLIENT_CONFIG_FILE={clouds} '
        f'OS_CLOUD=lab-member'
        f'\nStop it:  qos-lab down --dir {root}'
    )
    return 0


def _down(args: argparse.Namespace) -> int:
    cloud = _lab(args)
    root = cloud.folder.root
    if not root.exists() or (root.is_dir() and not os.listdir(root)):
        _say(f'There is no lab in {root}.')
    elif args.purge:
        cloud.down(purge=True)
        _say(f'Stopped the lab and removed its data. Its logs stay in {root}.')
    elif cloud.down():
        _say(f'Stopped the lab. Its data stays in {root}.')
    else:
        _say('The lab was not running.')
    return 0


def _status(args: argparse.Namespace) -> int:
    cloud = _lab(args)
    state = cloud.state
    pids = cloud.status()
    table = prettytable.PrettyTable(['Service', 'State', 'PID', 'URL'])
    table.align = 'l'
    for name, pid in pids.items():
        is_api = name in lab_commands.apis(state)
        url = state.url(name.partition('-')[0]) if is_api else ''
        table.add_row([name, 'up' if pid else 'down', pid or '', url])
    _say(table.get_string())
    dead = [name for name, pid in pids.items() if not pid]
    if len(dead) == len(pids):
        _say(f'The lab in {cloud.folder.root} is stopped.')
        return _NOT_RUNNING
    for name in dead:
        _say(f'{name} has died; see {cloud.folder.log_file(name)}')
    if dead:
        _say('"qos-lab up" starts it again.')
    return _NOT_RUNNING if dead else 0


def _demo(args: argparse.Namespace) -> int:
    demo.run(_options(args), args.dir)
    return 0


def _soak(args: argparse.Namespace) -> int:
    return soak.main(args, _options(args))


def _install_real(args: argparse.Namespace) -> int:
    install.install(_say, servers=not args.no_servers)
    return 0


def _exec(args: argparse.Namespace) -> int:
    cloud = _lab(args)
    if not cloud.state.real:
        raise errors.LabError('only a lab started with --real has such hosts')
    command = namespaces.inside(cloud.folder, args.host, *args.command)
    os.execv(command[0], command)


def _add_shared_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--base-port',
        type=int,
        metavar='N',
        help=f'use ports N to N+99 on {topology.ADDRESS} (default: those of '
        f'the last start, or free ones)',
    )
    parser.add_argument(
        '--set',
        dest='settings',
        action='append',
        default=[],
        metavar='nova:SECTION.KEY=VALUE',
        help='set an option of Nova, or of another service; may be repeated',
    )


def _add_real_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--real',
        action='store_true',
        help='run real guests, on libvirt, QEMU and OVN; this needs root',
    )


def _add_server_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--database-url',
        metavar='URL',
        help='run each service as its own process, on this MariaDB, as in '
        'mysql+pymysql://root@127.0.0.1',
    )
    parser.add_argument(
        '--transport-url',
        metavar='URL',
        help='and on this RabbitMQ, as in rabbit://guest:guest@127.0.0.1:5672/',
    )
    parser.add_argument(
        '--neutron-servers',
        type=int,
        default=1,
        metavar='N',
        help="with those URLs, run this many of Neutron's API processes",
    )


def _add_start_options(parser: argparse.ArgumentParser) -> None:
    _add_shared_options(parser)
    parser.add_argument(
        '--nova-python',
        metavar='PATH',
        help='run Nova with the Python of another environment, such as stock',
    )
    parser.add_argument(
        '--stock-neutron',
        action='store_true',
        help='leave the port_resources plugin out of Neutron',
    )
    parser.add_argument(
        '--shared-storage',
        action='store_true',
        help='give both hosts one disk pool, and have Nova book on it',
    )
    parser.add_argument(
        '--unified-limits',
        action='store_true',
        help="enforce Keystone's limits in Nova and in the Neutron plugin",
    )
    _add_server_options(parser)
    parser.add_argument(
        '--cells',
        type=int,
        metavar='N',
        help='with those URLs, 2 adds a cell with two more hosts',
    )
    parser.add_argument(
        '--compute-python',
        dest='compute_pythons',
        action='append',
        default=[],
        metavar='HOST=PATH',
        help='with those URLs, run one compute from another environment',
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog='qos-lab',
        description='A local OpenStack cloud with guaranteed links. The '
        'services are real. Without --real, the hypervisor and the L2 '
        'agents are simulated.',
    )
    commands = parser.add_subparsers(required=True, metavar='COMMAND')

    def add(
        name: str,
        run: abc.Callable[[argparse.Namespace], int],
        summary: str,
        default_dir: str = '~/.local/state/qos-lab',
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=run)
        command.add_argument(
            '--dir', help=f"the lab's folder (default: {default_dir})"
        )
        return command

    started = add('up', _up, 'start the lab, keeping its data')
    _add_start_options(started)
    _add_real_option(started)
    add('down', _down, 'stop the lab').add_argument(
        '--purge',
        action='store_true',
        help="also remove the lab's databases, queues and guests",
    )
    add('status', _status, 'show which services are running')
    toured = add(
        'demo', _demo, 'take a tour, on a cloud of its own', 'a temporary one'
    )
    _add_start_options(toured)
    _add_real_option(toured)
    timed = add(
        'bench',
        bench.main,
        'time attach and detach against stock Nova',
        'a temporary one',
    )
    _add_shared_options(timed)
    _add_server_options(timed)
    bench.add_options(timed)
    soaked = add(
        'soak',
        _soak,
        'kill services under load, then check the books',
        'a temporary one',
    )
    _add_start_options(soaked)
    soak.add_options(soaked)
    # The soak needs SR-IOV, which the real hosts lack.
    soaked.set_defaults(real=False)
    summary = 'install what --real needs, on Debian 12'
    installer = commands.add_parser(
        'install-real', help=summary, description=summary
    )
    installer.set_defaults(run=_install_real)
    installer.add_argument(
        '--no-servers',
        action='store_true',
        help='leave out MariaDB and RabbitMQ, as the lab will be given URLs',
    )
    on_host = add('exec', _exec, 'run a command on a host of a real lab')
    on_host.add_argument('host', choices=topology.HOSTS)
    on_host.add_argument(
        'command', nargs='+', help='put -- before one that has options'
    )
    return parser


def main(argv: abc.Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors='backslashreplace')
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Not under nohup.
        signal.signal(signal.SIGHUP, _interrupt)
    try:
        return int(args.run(args))
    except _Interrupted as interruption:
        print('qos-lab: interrupted', file=sys.stderr)
        return 128 + int(interruption.args[0])
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (errors.LabError, OSError) as error:
        print(f'qos-lab: error: {error}', file=sys.stderr)
        return 1
