# SPDX-License-Identifier: Apache-2.0
"""Find upstream Nova, and prove that it is the pristine release."""

import base64
import dataclasses
import email
import hashlib
from importlib import metadata
import pathlib
import subprocess
import sys
import tarfile
import tempfile
import zipfile

import nova_series
from nova_series import project
from nova_series import trees

LICENCES = ('LICENSE', 'AUTHORS')


@dataclasses.dataclass(frozen=True)
class Release:
    """The ``nova`` package, ``etc`` and the licence files of a release."""

    version: str
    files: dict[str, trees.File]

    @property
    def pin(self) -> project.Pin:
        """The version, and a digest on which wheel and sdist agree."""
        digest = hashlib.sha256()
        for name, file in sorted(self.files.items()):
            if name.startswith('nova/'):
                digest.update(name.encode() + b'\0')
                digest.update(hashlib.sha256(file.data).digest())
        return project.Pin(self.version, digest.hexdigest())

    def verify(self, pin: project.Pin, where: object) -> None:
        if self.version != pin.version:
            raise _not_pristine(pin, f'{where} holds nova {self.version}')
        if self.pin != pin:
            raise _not_pristine(
                pin, f'the files in {where} differ from that release')


def installed(pin: project.Pin) -> metadata.Distribution:
    """Find the pinned release in the running environment."""
    try:
        found = metadata.distribution('nova')
    except metadata.PackageNotFoundError:
        raise _not_pristine(pin, 'nova is not installed') from None
    if found.version != pin.version:
        raise _not_pristine(
            pin, f'{found.locate_file("")} holds nova {found.version}')
    return found


def in_use(checkout: project.Project) -> project.Project:
    """The checkout, on the base that this environment's Nova was built on."""
    versions = [
        each.version.partition('+')[0]
        for each in metadata.distributions(name='nova')]
    return next((base for base in checkout.bases()
                 if base.pin.version in versions[:1]), checkout)


def from_distribution(
    distribution: metadata.Distribution, pin: project.Pin,
) -> Release:
    """Read an installed release, and name any file that was changed."""
    files = {}
    for record in _records(distribution, pin):
        name = _name_in_source(record)
        if name is None:
            continue
        path = pathlib.Path(str(distribution.locate_file(record)))
        if not path.is_file():
            raise _not_pristine(pin, f'{path} is missing')
        files[name] = trees.File.read(path)
        if not _matches(record, files[name].data):
            raise _not_pristine(pin, f'{path} has been changed')
    release = Release(distribution.version, files)
    release.verify(pin, distribution.locate_file(''))
    return release


def from_path(path: pathlib.Path) -> Release:
    """Read a wheel, an sdist or an unpacked sdist."""
    if path.is_dir():
        return _from_folder(path, path)
    with tempfile.TemporaryDirectory() as scratch:
        return _from_folder(unpack(path, pathlib.Path(scratch)), path)


def pristine(checkout: project.Project) -> Release:
    """Return the pinned release, fetching it if no build has kept it."""
    pin, kept = checkout.pin, checkout.build / 'base'
    with trees.locked(kept):
        if (kept / 'PKG-INFO').is_file():
            release = from_path(kept)
            if release.pin == pin:
                return release
    wheel = download(checkout, pin.version, 'wheel')
    release = from_path(wheel)
    release.verify(pin, wheel)
    keep(checkout, release)
    return release


def keep(checkout: project.Project, release: Release) -> None:
    """Keep a copy: our build takes upstream's place in an environment."""
    kept = checkout.build / 'base'
    info = f'Name: nova\nVersion: {release.version}\n'.encode()
    with trees.locked(kept):
        trees.sync(kept, {**release.files, 'PKG-INFO': trees.File(info)})


def download(
    checkout: project.Project, version: str, kind: str, package: str = 'nova',
) -> pathlib.Path:
    """Fetch a release's ``wheel`` or ``sdist`` with pip, once."""
    folder = checkout.root / 'build/downloads' / (
        f'{package}-{version}-{kind}'.removeprefix('nova-'))
    only = '--only-binary' if kind == 'wheel' else '--no-binary'
    with trees.locked(folder):
        if not any(folder.iterdir()):
            result = subprocess.run(
                [sys.executable, '-m', 'pip', 'download', '--quiet',
                 '--no-deps', '--ignore-requires-python', only, package,
                 '--dest', folder, f'{package}==={version}'],
                capture_output=True, text=True, check=False)
            if result.returncode:
                raise nova_series.SeriesError(
                    f'pip could not fetch the {kind} of {package} {version}:\n'
                    f'{result.stderr.strip()}')
        return next(folder.iterdir())


def unpack(archive: pathlib.Path, folder: pathlib.Path) -> pathlib.Path:
    """Unpack into an empty folder, and return the one that holds nova/."""
    try:
        if archive.suffix == '.whl':
            with zipfile.ZipFile(archive) as wheel:
                wheel.extractall(folder)
            return folder
        with tarfile.open(archive) as sdist:
            for member in sdist:
                _extract(sdist, member, folder)
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise nova_series.SeriesError(
            f'{archive} is not a readable wheel or sdist: {error}') from None
    return next(folder.iterdir(), folder)


def record_hash(algorithm: str, data: bytes) -> str:
    """Hash a file as a wheel's RECORD does."""
    digest = hashlib.new(algorithm, data).digest()
    return base64.urlsafe_b64encode(digest).rstrip(b'=').decode()


def _extract(
    sdist: tarfile.TarFile, member: tarfile.TarInfo, folder: pathlib.Path,
) -> None:
    # Debian 12's Python 3.11.2 has no extraction filters to do this.
    name = pathlib.PurePosixPath(member.name)
    if name.is_absolute() or '..' in name.parts:
        raise tarfile.TarError(f'{name} lies outside the archive')
    content = None if member.isdir() else sdist.extractfile(member)
    if content:
        trees.write(folder / name,
                    trees.File(content.read(), bool(member.mode & 0o100)))


def _from_folder(root: pathlib.Path, origin: pathlib.Path) -> Release:
    infos = [*root.glob('PKG-INFO'), *root.glob('nova-*.dist-info/METADATA')]
    if not infos or not (root / 'nova/__init__.py').is_file():
        raise nova_series.SeriesError(
            f'{origin} is not a release of Nova: it must hold the nova '
            'package and its metadata.')
    paths = [*root.glob('nova/**/*'), *root.glob('etc/**/*'),
             *(root / name for name in LICENCES)]
    files = {
        path.relative_to(root).as_posix(): trees.File.read(path)
        for path in paths
        if path.is_file() and '__pycache__' not in path.parts
    }
    for data in root.glob('nova-*.data/data'):
        for name, path in project.list_files(data, 'etc').items():
            files[name] = trees.File.read(path)
    version = email.message_from_bytes(infos[0].read_bytes())['Version']
    return Release(version, files)


def _records(
    distribution: metadata.Distribution, pin: project.Pin,
) -> list[metadata.PackagePath]:
    if not distribution.files:
        raise _not_pristine(pin, 'the installed nova does not list its files')
    return distribution.files


def _name_in_source(record: metadata.PackagePath) -> str | None:
    """Say where the sdist has an installed file, if we need that file."""
    if '__pycache__' in record.parts:
        return None
    if record.parts[0] == 'nova':
        return record.as_posix()
    if record.parts[0].endswith('.dist-info'):
        return record.name if record.name in LICENCES else None
    if 'etc' in record.parts:
        return '/'.join(record.parts[record.parts.index('etc'):])
    return None


def _matches(record: metadata.PackagePath, data: bytes) -> bool:
    expected = record.hash
    return not expected or record_hash(expected.mode, data) == expected.value


def _not_pristine(pin: project.Pin, problem: str) -> nova_series.SeriesError:
    return nova_series.SeriesError(
        f'The series applies only to pristine nova {pin.version}, but '
        f'{problem}. Build with isolation (the default), or start from an '
        f'untouched "nova==={pin.version}".')
