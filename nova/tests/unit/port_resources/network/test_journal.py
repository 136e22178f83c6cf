# SPDX-License-Identifier: Apache-2.0
"""The stored record of an unfinished operation."""

import datetime

from oslo_utils.fixture import uuidsentinel as uuids

from nova.network.port_resources import journal
from nova import objects
from nova import test

START = datetime.datetime(2026, 1, 1)


def row(number, uuid, address, minutes=0):
    return objects.VirtualInterface(
        id=number, uuid=uuid, address=address,
        created_at=START + datetime.timedelta(minutes=minutes))


class PendingTest(test.NoDBTestCase):
    def read(self, kind):
        address = f'pending-v1:{kind}:{uuids.port}:user'
        rows = [row(5, uuids.record, address), row(1, uuids.other, 'fa:16')]
        [pending] = journal.records_in(rows)
        return pending

    def test_the_stored_layout_stays_readable(self):
        pending = self.read('attach')
        self.assertEqual(
            (journal.Kind.ATTACH, uuids.port, True,
             f'req-{uuids.record}'),
            (pending.kind, pending.subject, pending.is_users_port,
             pending.request_id))

    def test_a_later_attach_by_stock_nova_voids_it(self):
        for kind, vif, overtaken in (
            ('attach', row(6, uuids.port, 'fa:16'), False),
            ('attach', row(6, uuids.port, 'fa:16', minutes=31), True),
            ('detach', row(4, uuids.port, 'fa:16'), False),
            ('detach', row(6, uuids.port, 'fa:16'), True),
        ):
            self.assertEqual(overtaken, self.read(kind).is_overtaken([vif]))
