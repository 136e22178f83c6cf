# SPDX-License-Identifier: Apache-2.0
"""Pin the libraries of a base's environments in its constraints.txt."""

import subprocess

import nova_series
from nova_series import metadata
from nova_series import project

_FILES = ('requirements.txt', 'lab-requirements.txt', 'test-requirements.txt')
_LATER = '2100-01-01'


def write(checkout: project.Project, python: str, upgrade: bool) -> None:
    """Take the newest libraries, or those of the day that the base names."""
    settings, version = checkout.settings, checkout.pin.version
    wanted = [line for name in _FILES
              for line in metadata.requirements(checkout, name)]
    options = ['--upgrade'] if upgrade else []
    if day := settings.get('libraries-as-of'):
        wanted.append(f'nova[osprofiler,test]==={version}')
        options += [
            '--universal', '--python-version', '3.10', '--exclude-newer', day]
        for name in ('nova', *settings['services'], *settings['newer']):
            options += ['--exclude-newer-package', f'{name}={_LATER}']
    else:
        wanted.append(f'nova[osprofiler,vmware,zvm]==={version}')
        wanted += metadata.requirements(checkout, 'tools/requirements.txt')
        options += ['--python-version', '3.11']
    command = 'make constraints' + (
        f' BASE={version}' if checkout.other else '')
    if subprocess.run(
        [checkout.root / 'tools/uv', python, 'pip', 'compile', '--quiet',
         '--python', python, *options, '--no-annotate', '--no-emit-package',
         'nova', '--custom-compile-command', command, '--output-file',
         checkout.base_folder / 'constraints.txt', '-'],
        input='\n'.join(wanted), text=True, check=False,
    ).returncode:
        raise nova_series.SeriesError('uv found no set of libraries that fit.')
