# SPDX-License-Identifier: Apache-2.0
"""Merge our setup.cfg with the metadata of upstream's wheel."""

from collections import abc
import configparser
from importlib import metadata
import io
import posixpath
import re

from nova_series import project
from nova_series import upstream

# The fields to which upstream's wheel adds. uv knows only this spelling.
MERGED_FIELDS = ('Classifier', 'Project-URL', 'Provides-Extra',
                 'Requires-Dist', 'Requires-Python')

_PACKAGES = ('nova', 'qos_lab')
_EXTRA = re.compile(r'(?:;| and) extra == "([^"]+)"$')


class _Config(configparser.RawConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr  # Entry points and paths are case-sensitive.

    def extend(self, section: str, key: str, *lines: str) -> None:
        old = self.get(section, key, fallback='')
        self.read_dict({section: {key: '\n'.join([old, *lines])}})


def setup_cfg(
    checkout: project.Project,
    distribution: metadata.Distribution,
    files: abc.Iterable[str],
) -> bytes:
    """Describe a staged tree that holds these files."""
    config = _Config()
    config.read(checkout.root / 'setup.cfg', encoding='utf-8')
    _, plus, ours = config['metadata']['version'].partition('+')
    config['metadata']['version'] = distribution.version + plus + ours
    _inline_requirements(config, checkout)
    _add_upstream(config, distribution)
    config.read_dict({
        'options': {'packages': 'find_namespace:'},
        'options.packages.find': {
            'include': ', '.join(f'{name}*' for name in _PACKAGES)},
        # Recursive, as a folder like "v2.1" is not a package.
        'options.package_data': dict.fromkeys(_PACKAGES, '**/*, **/.*'),
    })
    for name in files:
        if name.startswith('etc/'):
            config.extend('options.data_files', posixpath.dirname(name), name)
    text = io.StringIO()
    config.write(text)
    return text.getvalue().encode()


def requirements(checkout: project.Project, name: str) -> list[str]:
    """Read a requirements file, with the services of the checkout's base."""
    services = checkout.settings.get('services', {})
    return [
        f'{package}=={services[package]}' if package in services else line
        for line in project.read_list(checkout.root / name)
        for package in re.findall(r'^[\w.-]*', line)]


def _inline_requirements(config: _Config, checkout: project.Project) -> None:
    for section in ('options', 'options.extras_require'):
        for key, value in config.items(section):
            if value.startswith('file:'):
                name = value.removeprefix('file:').strip()
                config[section][key] = ''
                config.extend(section, key, *requirements(checkout, name))


def _add_upstream(
    config: _Config, distribution: metadata.Distribution,
) -> None:
    fields = distribution.metadata
    config.extend('metadata', 'license_files', *upstream.LICENCES)
    # setuptools refuses a licence classifier beside our license_expression.
    config.extend('metadata', 'classifiers', *(
        each for each in fields.get_all('Classifier', [])
        if not each.startswith('License ::')))
    for link in fields.get_all('Project-URL', []):
        label, _, url = link.partition(', ')
        config.extend('metadata', 'project_urls', f'Upstream {label} = {url}')
    config['options']['python_requires'] = max(
        config['options'].get('python_requires', ''),
        fields['Requires-Python'], key=project.numbers)
    for requirement in distribution.requires or []:
        if extra := _EXTRA.search(requirement):
            config.extend('options.extras_require', extra[1],
                          requirement[:extra.start()])
        else:
            config.extend('options', 'install_requires', requirement)
    for entry in distribution.entry_points:
        config.extend('options.entry_points', entry.group,
                      f'{entry.name} = {entry.value}')
