# SPDX-License-Identifier: Apache-2.0
"""The lists in this checkout that have to follow its source."""

from importlib import metadata
import re
import sys
import unittest

from nova_series import export
from nova_series import manifest
from nova_series import patches
from nova_series import project
from nova_series import sources
from nova_series import trees

CHECKOUT = project.this_checkout()
# Our own package, and what only an extra brings.
ELSEWHERE = {'nova', 'prometheus_client'}


def canonical(requirement):
    name = re.match(r'[\w.-]+', requirement)[0]
    return re.sub(r'[-_.]+', '-', name).lower()


class CheckoutTest(unittest.TestCase):
    def test_the_manifest_matches_our_source_and_upstreams(self):
        problems = manifest.check(CHECKOUT)
        if problems:
            self.fail('\n'.join([
                f'{manifest.PATH} is out of date. Bring any change of '
                'upstream\'s into our modules, then run "make manifest".',
                *problems]))

    def test_the_requirements_are_what_our_modules_import(self):
        ours = sources.Sources.of({
            name: trees.File.read(path)
            for name, path in CHECKOUT.files('nova').items()})
        packages = {path.partition('.')[0] for module in ours
                    for path in module.imports.values()}
        providers = metadata.packages_distributions()
        imported = {
            canonical(providers.get(package, [package])[0])
            for package in packages - sys.stdlib_module_names - ELSEWHERE}
        lines = project.read_lines(CHECKOUT.root / 'requirements.txt')
        listed = {canonical(line): line for line in lines
                  if line and not line.startswith('#')}
        self.assertEqual(set(), imported - listed.keys(), 'Not listed')
        # A line with a comment says there why it is needed all the same.
        self.assertEqual(
            [], [line for name, line in listed.items()
                 if name not in imported and '#' not in line], 'Not imported')

    def test_nothing_imports_a_module_of_a_later_patch(self):
        series = patches.load(CHECKOUT.patches)
        files = CHECKOUT.files('nova')
        owners = export.owners_of(
            series, files | CHECKOUT.files('releasenotes/notes'))
        position = {patch.name: n for n, patch in enumerate(series)}
        added_by = {sources.module_name(name): position[owners[name]]
                    for name in files}
        uses = [
            (patch.name, n, '.'.join(found))
            for n, patch in enumerate(series) for found in re.findall(
                r'(?m)^\+from (\S+) import (\w+)', patch.diff.decode())]
        for name, path in files.items():
            module = sources.Module(name, path.read_bytes())
            package = module.name.rpartition('.')[0]
            uses += [(name, added_by[module.name], imported)
                     for imported in (package, *module.imports.values())]
        self.assertEqual([], [
            (user, imported) for user, number, imported in uses
            if added_by.get(imported, 0) > number])
