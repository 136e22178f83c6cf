# SPDX-License-Identifier: Apache-2.0
"""The manifest of the upstream functions that the series relies on."""

import shutil
import sys

import fixtures

from nova_series import manifest
from tests import helpers
from tests.unit import base
from tests.unit import hooked

MANAGER = 'nova.compute.manager:Manager'
API = 'nova.network:API'


class ManifestTest(hooked.HookedTest):
    def setUp(self):
        super().setUp()
        self.path = self.root / manifest.PATH
        self.series('manifest', '--record')

    def add_line(self, line):
        self.path.write_text(f'{self.path.read_text()}{line}\n')

    def assert_reported(self, *lines):
        """The check finds exactly these, until they are recorded."""
        output = self.series('manifest', status=1)
        self.assertEqual(list(lines), output.splitlines()[:-1])
        self.series('manifest', '--record')
        self.series('manifest')

    def next_release(self, old, new, name=hooked.NETWORK):
        return self.release(
            '35.0.0', {name: self.MORE_UPSTREAM[name].replace(old, new)})

    def test_a_bypass_takes_the_functions_that_only_it_called(self):
        self.path.unlink()
        self.assert_reported(*(
            f'{name} is not listed as bypassed.' for name in (
                f'{MANAGER}._plug', f'{MANAGER}.attach', f'{API}._unbind',
                f'{API}.bind')))

    def test_a_packagers_tree_is_compared_with_it(self):
        tree = self.next_release('unbound', 'unbound')
        self.assertIn('has each', self.series('check', '--tree', tree))

        tree = self.next_release('unbound', 'backported')
        output = self.series('check', '--tree', tree, status=1)
        self.assertIn(f'{API}._unbind (bypassed) has changed', output)
        self.assertRegex(output, r'\n\+.*backported')
        self.assertNotIn(MANAGER, output)

    def test_a_tree_that_cannot_be_compared_is_refused(self):
        patched = self.release('34.0.1', {'nova/port_resources/ids.py': ''})
        for tree, cause in (
            (self.folder / 'nowhere', "not Nova's source"),
            (self.pristine / 'nova', "not Nova's source"),
            (patched, 'has the series already'),
        ):
            self.assert_refused(cause, 'check', '--tree', tree)

    def test_it_holds_none_of_upstreams_code(self):
        self.assertRegex(self.path.read_text(),
                         rf'\n{API}._unbind bypassed [0-9a-f]{{16}}\n')
        self.assertNotIn('unbound', self.path.read_text())

    def test_an_override_is_found_through_our_base_and_upstreams(self):
        self.add_to_ours(
            'class Base(network.API): pass\n'
            'class Ours(Base):\n'
            '    def _show(self): return self._own()\n'
            '    def _own(self): pass')
        self.assert_reported(
            'nova.network:Base._show is not listed as overridden.')

    def test_a_method_replaced_on_an_object_is_an_override(self):
        self.add_to_ours('def install(api):\n    api.update = print')
        self.assert_reported(f'{API}.update is not listed as overridden.')

    def test_a_private_method_or_field_is_found(self):
        self.add_to_ours('def peek(api):\n    return api._show(), api._client')
        self.assert_reported(
            f'{API}.__init__ is not listed as private.',
            'nova.network:Base._show is not listed as private.')

    def test_a_hook_that_hands_over_a_private_method_is_found(self):
        self.replace('ours.attach()', 'ours.attach(self._log)')
        self.series('amend', '1')
        self.assert_reported(f'{MANAGER}._log is not listed as private.')

    def test_a_hook_that_can_skip_upstreams_lines_is_found(self):
        self.replace('    def detach(self):\n',
                     '    def detach(self):\n'
                     '        if ours.gone():\n            return\n')
        self.replace('    def _log', '    @ours.wrap\n    def _log')
        self.replace('return 0', 'return ours.zero()')
        self.replace("        return 'updated'",
                     "        print()\n        return 'updated'",
                     hooked.NETWORK)
        self.series('amend', '1')
        self.assert_reported(*(
            f'{MANAGER}.{name} is not listed as diverted.'
            for name in ('_log', 'detach', 'never_called')))

    def test_a_stale_entry_is_found(self):
        self.add_to_ours('def again(api):\n    api.bind()')
        self.assert_reported(f'{API}._unbind is no longer bypassed.',
                             f'{API}.bind is no longer bypassed.')

    def test_an_imitation_and_its_note_outlast_recording(self):
        self.add_line(f'{API}.update imitated  # Ours is guarded.')
        self.assert_reported(f'{API}.update has no hash.')
        output = self.series(
            'carry', self.next_release('updated', 'safe'), status=1)
        self.assertIn(
            f'{API}.update (imitated) has changed. Ours is guarded.', output)

    def test_an_imitation_of_nothing_is_refused(self):
        self.add_line(f'{API}.updaet imitated')
        self.assert_refused(f'has no {API}.updaet', 'manifest', '--record')

    def test_a_damaged_line_is_named(self):
        self.add_line(f'{API}.update copied')
        self.assert_refused('upstream-functions.txt:10: expected', 'manifest')

    def test_carry_passes_a_change_to_another_function(self):
        self.assertIn('The hooks apply', self.series(
            'carry', self.next_release('updated', 'safe')))

    def test_carry_stops_and_shows_a_change_that_applies_cleanly(self):
        output = self.series(
            'carry', self.next_release('unbound', 'fixed'), status=1)
        self.assertIn(
            "-        return 'unbound'\n+        return 'fixed'\n", output)

    def test_carry_shows_the_changes_even_if_the_hooks_conflict(self):
        output = self.series('carry', self.next_release(
            'def attach(self):', 'def plug_in(self):', base.MANAGER), status=1)
        self.assertIn(f'{MANAGER}.attach (bypassed) is gone', output)
        self.assertIn('The hooks conflict', output)

    def test_the_check_fails_on_a_new_base_until_it_is_recorded(self):
        target = self.next_release('unbound', 'fixed')
        self.series('carry', target, status=1)
        self.series('save')
        for version, tree in (('34.0.0', self.pristine), ('35.0.0', target)):
            archive = shutil.make_archive(self.folder / version, 'zip', tree)
            folder = self.root / f'build/downloads/{version}-wheel'
            folder.mkdir(parents=True)
            shutil.move(archive, folder / 'nova.whl')
        self.assertIn(
            "+        return 'fixed'", self.series('manifest', status=1))
        self.assertIn(
            "+        return 'fixed'", self.series('manifest', '--record'))
        self.series('manifest')
        self.assertIn('[nova 35.0.0]', self.path.read_text())

    def test_the_plugin_is_held_against_the_installed_neutron(self):
        site = self.folder / 'site'
        helpers.write(site, {
            'neutron-29.0.0.dist-info/METADATA':
                'Name: neutron\nVersion: 29.0.0\n',
            'neutron/qos.py': 'def _rules():\n    return 1\n'})
        self.useFixture(fixtures.MonkeyPatch(
            'sys.path', [str(site), *sys.path]))
        helpers.write(self.root, {
            'neutron-plugin/neutron_port_resources/hooks.py':
                'from neutron import qos\nqos._rules()\n'})
        self.assert_reported('neutron.qos:_rules is not listed as private.')

        folder = self.root / 'build/downloads/neutron-29.0.0-wheel'
        folder.mkdir(parents=True)
        shutil.move(shutil.make_archive(site, 'zip', site), folder / 'a.whl')
        self.replace('return 1', 'return 2', 'neutron/qos.py', site)
        self.assertIn('-    return 1\n+    return 2\n',
                      self.series('manifest', status=1))
