# SPDX-License-Identifier: Apache-2.0
"""Three Galera nodes on loopback, behind HAProxy.

Each new connection goes to the next node, so even one service reads on another
node than it has written on. That is the harshest way to use Galera.
"""

import contextlib
import getpass
import os
import pathlib
import shutil
import subprocess
import tempfile
import threading
import time

import sqlalchemy as sa

from qos_lab import cloud
from qos_lab import preflight
from qos_lab.real import install

NODES = (1, 2, 3)
_PROGRAMS = {'mariadbd': 'mariadb-server', 'haproxy': 'haproxy'}
_PROVIDER = '/usr/lib/galera/libgalera_smm.so'


class Cluster(contextlib.ExitStack):
    def __enter__(self):
        if missing := [p for n, p in _PROGRAMS.items() if not shutil.which(n)]:
            install.install_packages(missing)
        self._base = preflight.free_base_port()
        self._nodes = {}
        self.url = self._url(0)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._root = pathlib.Path(self.enter_context(
                tempfile.TemporaryDirectory(prefix='galera-')))
            self._start_nodes()
            self._start_balancer()
            on_failure.pop_all()
        return self

    def ask(self, node, statement):
        with self._connect(node) as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    def status(self, node, name):
        return self.ask(node, f"SHOW GLOBAL STATUS LIKE '{name}'")[0][1]

    def allow_stale_reads(self):
        """Go to Galera's default, which the services' set-up cannot bear."""
        for node in self._nodes:
            self.ask(node, 'SET GLOBAL wsrep_sync_wait = 0')
            for [session] in self.ask(
                node,
                'SELECT id FROM information_schema.processlist '
                "WHERE db LIKE 'qoslab%%' AND user = 'root'",
            ):
                with contextlib.suppress(sa.exc.OperationalError):
                    self.ask(node, f'KILL {session}')

    @contextlib.contextmanager
    def lagging(self, seconds):
        """Have the nodes, in turn, fall this far behind the others."""
        over = threading.Event()

        def hold_back():
            while not over.is_set():
                for node in self._nodes:
                    with self._connect(node) as held:
                        held.exec_driver_sql('FLUSH TABLES WITH READ LOCK')
                        time.sleep(seconds)
                        held.exec_driver_sql('UNLOCK TABLES')

        thread = threading.Thread(target=hold_back)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def kill(self, node):
        self._nodes.pop(node).kill()

    def _url(self, node):
        return f'mysql+pymysql://root@127.0.0.1:{self._base + node}'

    def _connect(self, node):
        return sa.create_engine(
            self._url(node), poolclass=sa.NullPool).connect()

    def _run(self, name, *command):
        log = self.enter_context((self._root / f'{name}.log').open('w'))
        process = self.enter_context(
            subprocess.Popen(command, stdout=log, stderr=log))
        self.callback(process.kill)
        return process

    def _start_nodes(self):
        # The transfer of the state to a new node does not work as root.
        self._user = 'mysql' if os.geteuid() == 0 else getpass.getuser()
        shutil.chown(self._root, self._user)
        for node in NODES:
            subprocess.run(
                ['mariadb-install-db', '--no-defaults', '--skip-test-db',
                 f'--datadir={self._root / str(node)}', f'--user={self._user}',
                 '--auth-root-authentication-method=normal'],
                check=True, capture_output=True)
            self._nodes[node] = self._start_node(node)

    def _start_node(self, node):
        data = self._root / str(node)
        peers = ','.join(f'127.0.0.1:{self._base + 10 + n}' for n in NODES)
        own = f'127.0.0.1:{self._base + 10 + node}'
        catch_up = f'127.0.0.1:{self._base + 20 + node}'
        process = self._run(
            node, 'mariadbd', '--no-defaults', f'--datadir={data}',
            f'--user={self._user}', f'--socket={data}/socket',
            '--bind-address=127.0.0.1', f'--port={self._base + node}',
            '--max-connections=500', '--binlog-format=ROW',
            '--innodb-autoinc-lock-mode=2',
            '--innodb-flush-log-at-trx-commit=0', '--wsrep-on=ON',
            f'--wsrep-provider={_PROVIDER}', f'--wsrep-node-address={own}',
            f'--wsrep-provider-options=gmcast.listen_addr=tcp://{own};'
            f'ist.recv_addr={catch_up};ist.recv_bind={catch_up}',
            f'--wsrep-cluster-address=gcomm://{peers}',
            f'--wsrep-sst-receive-address=127.0.0.1:{self._base + 30 + node}',
            '--wsrep-sync-wait=1',
            *(['--wsrep-new-cluster'] if node == NODES[0] else []))
        self._wait_for(node, node)
        return process

    def _start_balancer(self):
        config = self._root / 'haproxy.cfg'
        config.write_text('\n'.join([
            'listen galera', f'bind 127.0.0.1:{self._base}', 'mode tcp',
            'balance roundrobin', 'option redispatch 1', 'retries 3',
            'timeout connect 5s', 'timeout client 1h', 'timeout server 1h',
            *(f'server node{n} 127.0.0.1:{self._base + n}' for n in NODES),
            '']))
        self._run('haproxy', 'haproxy', '-db', '-f', config)
        self._wait_for(0, 'haproxy')

    def _wait_for(self, node, log):
        def is_synced():
            with contextlib.suppress(sa.exc.DBAPIError):
                return self.status(
                    node, 'wsrep_local_state_comment') == 'Synced'

        try:
            cloud.wait_until(is_synced, f'Galera node {node}', 60)
        except Exception as error:
            error.add_note((self._root / f'{log}.log').read_text()[-3000:])
            raise
