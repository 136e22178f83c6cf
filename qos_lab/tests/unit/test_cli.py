# SPDX-License-Identifier: Apache-2.0
"""What ``qos-lab`` does with bad input, before it starts any service."""

import io
import pathlib
import signal
import socket
import subprocess
import sys

import fixtures
import testtools

from qos_lab import cli
from qos_lab import folder
from qos_lab import options
from qos_lab import preflight
from qos_lab.real import parts


class CliTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.root = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.dir = self.root / 'my lab'
        self.output = io.StringIO()
        self.useFixture(fixtures.MonkeyPatch('sys.stdout', self.output))
        self.useFixture(fixtures.MonkeyPatch('sys.stderr', self.output))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            self.addCleanup(signal.signal, number, signal.getsignal(number))

    def run_cli(self, command, *args):
        return cli.main([command, '--dir', str(self.dir), *args])

    def assert_error(self, text, *args):
        self.assertEqual(1, self.run_cli(*args))
        self.assertIn(text, self.output.getvalue().splitlines()[-1])

    def make_stopped_lab(self, initialised=True):
        home = folder.Folder(self.dir)
        home.claim()
        base_port = preflight.free_base_port()
        home.save(
            folder.State(
                '0' * 32, {}, base_port, options.Options(), initialised
            )
        )
        home.make_layout()
        (home.data / 'kept').touch()
        return home

    def unused_port(self):
        """Give a port of our own at which nothing listens."""
        held = self.enterContext(socket.socket())
        held.bind(('127.0.0.1', 0))
        return held.getsockname()[1]

    def test_bad_options_are_named_and_make_nothing(self):
        for text, *args in (
            ('SECTION.KEY=VALUE', '--set', 'debug=true'),
            ('SECTION.KEY=VALUE', '--set', 'nova:debug=true'),
            ('on one line', '--set', 'nova:a.b=c\n[database]'),
            ("unknown service 'cinder'", '--set', 'cinder:a.b=c'),
            ('--base-port must be', '--base-port', '65500'),
            ('no such program', '--nova-python', str(self.root / 'python')),
            ('has Nova installed', '--nova-python', 'true'),
            ('go together', '--database-url', 'mysql+pymysql://root@db'),
            ('unknown host', '--compute-python', f'x={sys.executable}'),
        ):
            self.assert_error(text, 'up', *args)
            self.assertFalse(self.dir.exists())

    def test_folder_of_other_things_is_left_alone(self):
        self.dir.mkdir()
        (self.dir / 'thesis').touch()
        for command in (['up'], ['demo'], ['status'], ['down', '--purge']):
            self.assert_error('is not a lab', *command)
        self.assertEqual([self.dir / 'thesis'], list(self.dir.iterdir()))

    def test_path_that_a_configuration_would_misread_is_refused(self):
        self.dir = self.root / '$HOME'
        self.assert_error('choose a --dir without', 'up')

    def test_taken_port_is_named_with_its_service(self):
        base = preflight.free_base_port()
        self.enterContext(socket.create_server(('127.0.0.1', base + 3)))
        self.assert_error(
            f'port {base + 3} on 127.0.0.1, which neutron needs',
            'up',
            f'--base-port={base}',
        )

    def test_no_message_about_a_url_shows_its_password(self):
        server = f'127.0.0.1:{self.unused_port()}'
        for text, password in (
            (f'cannot use the database server at {server}', 'hunter2'),
            ('percent-encoded', 'hunter2/x'),
            ('percent-encoded', 'x@hunter2'),
        ):
            self.assert_error(
                text,
                'up',
                f'--database-url=mysql+pymysql://me:{password}@{server}',
                f'--transport-url=rabbit://me:{password}@{server}/',
            )
        self.assertNotIn('hunter2', self.output.getvalue())

    def test_lab_on_sqlite_does_not_move_to_a_server(self):
        self.make_stopped_lab()
        server = f'127.0.0.1:{self.unused_port()}'
        self.assert_error(
            'keeps its data in SQLite',
            'up',
            f'--database-url=mysql+pymysql://{server}',
            f'--transport-url=rabbit://{server}',
        )

    def pretend(self, name, value):
        self.useFixture(fixtures.MonkeyPatch(name, lambda: value))

    def pretend_to_be(self, user_id):
        self.pretend('platform.system', 'Linux')
        self.pretend('platform.machine', 'x86_64')
        self.pretend('os.geteuid', user_id)

    def test_real_lab_asks_for_root_and_makes_nothing(self):
        self.pretend_to_be(1000)
        for command in ('up', 'demo'):
            self.assert_error('--real needs root', command, '--real')
        self.assertFalse(self.dir.exists())

    def test_real_lab_names_all_that_is_missing(self):
        self.pretend_to_be(0)
        self.patch(parts, 'PACKAGES', {'here': 'sh', 'a': 'no-a', 'b': 'no-b'})
        self.patch(parts, 'PRIVATE_FOLDERS', ())
        cache = fixtures.EnvironmentVariable('XDG_CACHE_HOME', str(self.root))
        self.useFixture(cache)
        self.assert_error(
            "lacks the Debian packages a, b; OVN and the guest's kernel",
            *('up', '--real'),
        )
        self.assertFalse(self.dir.exists())

    def test_real_lab_refuses_a_folder_that_its_hosts_would_hide(self):
        self.pretend_to_be(0)
        self.dir = pathlib.Path('/var/lib/no-such-lab')
        self.assert_error('each host has its own /var/lib', 'up', '--real')

    def test_simulated_lab_does_not_become_a_real_one(self):
        self.make_stopped_lab()
        self.patch(parts, 'check', lambda home, asked: None)
        self.assert_error('has simulated hosts', 'up', '--real')

    def test_demo_does_not_take_over_a_lab(self):
        home = self.make_stopped_lab()
        self.assert_error('already holds a lab', 'demo')
        self.assertTrue((home.data / 'kept').exists())

    def test_down_keeps_the_data_unless_told_to_purge(self):
        home = self.make_stopped_lab()
        self.assertEqual(0, self.run_cli('down'))
        self.assertTrue((home.data / 'kept').exists())
        self.assertEqual(0, self.run_cli('down', '--purge'))
        self.assertFalse(home.data.exists())

    def test_down_spares_a_stranger_that_has_an_old_pid(self):
        home = self.make_stopped_lab()
        stranger = self.enterContext(
            subprocess.Popen(['sleep', '60'], start_new_session=True)
        )
        self.addCleanup(stranger.kill)
        (home.run / 'nova.pid').write_text(str(stranger.pid))
        self.assertEqual(3, self.run_cli('status'))
        self.assertEqual(0, self.run_cli('down'))
        self.assertIsNone(stranger.poll())

    def test_damaged_record_is_named(self):
        self.make_stopped_lab().state_file.write_text('[')
        self.assert_error('lab.json is damaged', 'up')
