# SPDX-License-Identifier: Apache-2.0
"""Edit the hooks in patches/ as git commits, and export the series."""

import argparse
from collections import abc
import os
import pathlib
import sys

import nova_series
from nova_series import bases
from nova_series import export
from nova_series import manifest
from nova_series import patches
from nova_series import pins
from nova_series import project
from nova_series import scratch
from nova_series import stage
from nova_series import trees
from nova_series import upstream

Handler = abc.Callable[[project.Project, argparse.Namespace], None]


def _stage(checkout: project.Project, args: argparse.Namespace) -> None:
    """Bring new files and changed patches into editable installs."""
    stage.for_development(checkout, upstream.pristine(checkout))


def _edit(checkout: project.Project, args: argparse.Namespace) -> None:
    """Make a scratch tree: upstream, and a commit for each patch."""
    _scratch(checkout, args).edit(upstream.pristine(checkout))
    print(f'Edit the hooks in {args.tree}')


def _save(checkout: project.Project, args: argparse.Namespace) -> None:
    """Write the scratch tree's commits to patches/."""
    pin = checkout.pin
    with trees.locked(checkout.patches):
        _scratch(checkout, args).save()
    if checkout.pin == pin:
        _saved(checkout, args)
    else:
        print(f'The base is now nova {checkout.pin.version}. Review '
              'lab-requirements.txt, then run "tools/series regenerate" and '
              '"make constraints test".')


def _amend(checkout: project.Project, args: argparse.Namespace) -> None:
    """Move the scratch tree's uncommitted edits into one patch."""
    base = upstream.pristine(checkout)
    with trees.locked(checkout.patches):
        _scratch(checkout, args).amend(
            base, args.patch, args.paths, args.message)
    _saved(checkout, args)


def _new(checkout: project.Project, args: argparse.Namespace) -> None:
    """Make a patch of the scratch tree's uncommitted edits."""
    base = upstream.pristine(checkout)
    with trees.locked(checkout.patches):
        _scratch(checkout, args).new(
            base, args.before, args.paths, args.message)
    _saved(checkout, args)


def _export(checkout: project.Project, args: argparse.Namespace) -> None:
    """Write an ordinary series, for git am and quilt."""
    output = args.output or checkout.root / 'dist' / (
        f'series-{checkout.other}' if checkout.other else 'series')
    for name in export.export(checkout, upstream.pristine(checkout), output):
        print(output / name)


def _carry(checkout: project.Project, args: argparse.Namespace) -> None:
    """Rebase the hooks on another Nova release, in the scratch tree."""
    target = _release(checkout, args.release)
    stage.own_modules(checkout, target)
    base = upstream.pristine(checkout)
    # These are shown first, because a conflict ends the command.
    changes = manifest.changed_functions(checkout, base, target)
    _show(changes.values())
    _scratch(checkout, args).carry(base, target)
    if changes:
        raise nova_series.SeriesError(
            f'The hooks apply to nova {target.version} in {args.tree}, but '
            'it changes the functions above, which the series relies on. '
            'Bring those changes into our modules, then run "save" and '
            '"make manifest".')
    print(f'The hooks apply to nova {target.version} in {args.tree}. Run '
          '"save" to make that release the base.')


def _add_base(checkout: project.Project, args: argparse.Namespace) -> None:
    """Take up another release of Nova, such as a point release, as a base."""
    added = bases.add(checkout, _release(checkout, args.release), args.accept)
    print(f'Wrote {added.base_folder}. Run "make constraints BASE='
          f'{added.other} UPGRADE=", and then that base\'s tox environment.')


def _regenerate(checkout: project.Project, args: argparse.Namespace) -> None:
    """Write the other bases' patches again, from the hooks in patches/."""
    bases.regenerate(checkout)


def _pin(checkout: project.Project, args: argparse.Namespace) -> None:
    """Write a base's constraints.txt, keeping the pins that still fit."""
    pins.write(checkout, sys.executable, args.upgrade)


def _check(checkout: project.Project, args: argparse.Namespace) -> None:
    """Check that each base's patches apply, and that its manifest holds."""
    if args.tree:
        return _check_tree(checkout, args.tree)
    failed = []
    for base in [checkout] if args.base else checkout.bases():
        problems = bases.problems(base)
        _show(problems)
        print(f'nova {base.pin.version}: {"FAILED" if problems else "ok"}')
        failed += problems
    if failed:
        raise nova_series.SeriesError(
            'Bring any change of upstream\'s into our modules, then run "make '
            'manifest".')


def _check_tree(checkout: project.Project, tree: pathlib.Path) -> None:
    changes = manifest.differing_functions(checkout, tree)
    _show(changes.values())
    if changes:
        raise nova_series.SeriesError(
            f'The series relies on the functions above, and {tree} does not '
            f'have them as nova {checkout.pin.version} does. Review each, or '
            'give a closer release with --base.')
    print(f'{tree} has each function that the series relies on as nova '
          f'{checkout.pin.version} does.')


def _manifest(checkout: project.Project, args: argparse.Namespace) -> None:
    """Check the list of the upstream functions that the series relies on."""
    if args.record:
        # The default comes first, as it lists the imitated functions for all.
        for base in [checkout] if args.base else sorted(
            checkout.bases(), key=lambda each: bool(each.other),
        ):
            _show(manifest.record(base))
            print(f'Wrote {manifest.path_of(base)}')
    elif problems := manifest.check(checkout):
        _show(problems)
        raise nova_series.SeriesError(
            f'{manifest.path_of(checkout)} is out of date. Bring any change '
            'of upstream\'s into our modules, then run "make manifest".')


def _release(checkout: project.Project, given: str) -> upstream.Release:
    source = pathlib.Path(given)
    if not source.exists():
        if not given[:1].isdigit() or os.sep in given:
            raise nova_series.SeriesError(
                f'{given} is neither a version nor an existing path.')
        source = upstream.download(checkout, given, 'wheel')
    return upstream.from_path(source)


def _show(reports: abc.Iterable[str]) -> None:
    for report in reports:
        print(report, end='\n\n' if '\n' in report else '\n', flush=True)


def _scratch(
    checkout: project.Project, args: argparse.Namespace,
) -> scratch.Scratch:
    return scratch.Scratch(checkout, args.tree.resolve())


def _saved(checkout: project.Project, args: argparse.Namespace) -> None:
    for patch in patches.load(checkout.patches):
        print(f'patches/{patch.name}')
    if (checkout.build / 'stage').is_dir():
        _stage(checkout, args)
    bases.regenerate(checkout)


def _parser(checkout: project.Project) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser('tools/series', description=__doc__)
    commands = parser.add_subparsers(required=True, metavar='COMMAND')

    def command(
        handler: Handler, tree: bool = True, base: bool = False,
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(
            handler.__name__.lstrip('_').replace('_', '-'),
            help=handler.__doc__, description=handler.__doc__)
        added.set_defaults(handler=handler, base=None)
        if base:
            added.add_argument(
                '--base', metavar='VERSION', help='a release of Nova that is '
                'the default base, or has a folder in bases/')
        if tree:
            added.add_argument(
                '--tree', type=pathlib.Path, metavar='DIR',
                default=os.environ.get('SERIES_TREE') or (
                    checkout.build / 'scratch'),
                help='the scratch tree (default: $SERIES_TREE, or '
                     'build/scratch)')
        return added

    command(_stage, tree=False, base=True)
    command(_edit)
    amend, new = command(_amend), command(_new)
    amend.add_argument('patch', help='its number, or a part of its name')
    new.add_argument('--before', metavar='PATCH', help='default: at the end')
    for each in (amend, new):
        each.add_argument('-m', '--message', required=each is new,
                          help='the description, as for a commit')
        each.add_argument('paths', nargs='*', metavar='nova/FILE',
                          help="take only these files' edits")
    command(_save)
    command(_export, tree=False, base=True).add_argument(
        'output', type=pathlib.Path, nargs='?', metavar='DIR',
        help='default: dist/series, or dist/series-VERSION for another base')
    add_base = command(_add_base, tree=False)
    for each in (command(_carry), add_base):
        each.add_argument(
            'release', help='a version to fetch, or a wheel, an sdist or an '
                            'unpacked sdist')
    add_base.add_argument(
        '--accept', action='append', default=[], metavar='FUNCTION',
        help='a changed function that you have reviewed; may be repeated')
    command(_regenerate, tree=False)
    command(_pin, tree=False, base=True).add_argument(
        '--upgrade', action='store_true', help='keep none of the old pins')
    command(_check, tree=False, base=True).add_argument(
        '--tree', type=pathlib.Path, metavar='DIR',
        help="instead, list the functions that the series relies on and that "
             "this source of Nova's, such as a package's, has changed")
    command(_manifest, tree=False, base=True).add_argument(
        '--record', action='store_true',
        help='rewrite it, accepting what upstream has changed')
    return parser


def main(
    argv: abc.Sequence[str] | None = None,
    checkout: project.Project | None = None,
) -> int:
    checkout = checkout or project.this_checkout()
    args = _parser(checkout).parse_args(argv)
    try:
        args.handler(checkout.on(args.base), args)
    except (nova_series.SeriesError, OSError) as error:
        print(f'error: {error}', file=sys.stderr)
        return 1
    return 0
