"""Brings a corpus into a work directory, from a directory, an archive or a URL."""

import http.client
import logging
import lzma
import os
import shutil
import tarfile
import urllib.request
import zipfile
import zlib
from pathlib import Path

from recrep.errors import RecrepError
from recrep.io.atomic_output import ArtifactType, stage_output
from recrep.types import StrPath

log = logging.getLogger(__name__)


def unpack(source: StrPath, out: StrPath) -> None:
    """Create `out/corpus` from `source`: a tar or zip archive, its URL, or a directory, which is linked."""
    is_url = str(source).startswith(("http://", "https://"))
    if not (is_url or Path(source).exists()):
        raise RecrepError(f"{source}: no such directory or archive.")
    if not is_url and Path(source).resolve().is_relative_to(Path(out).resolve() / "corpus"):
        raise RecrepError(f"{source}: is inside the directory that it would replace. Move it elsewhere first.")
    with stage_output(Path(out), ArtifactType.CORPUS, ("corpus",)) as staging_directory:
        if is_url:
            _extract_archive(
                _download_file(str(source), staging_directory / ".archive"), staging_directory / "corpus", source
            )
        elif Path(source).is_dir():
            (staging_directory / "corpus").symlink_to(Path(source).resolve())
        else:
            _extract_archive(Path(source), staging_directory / "corpus", source)


def _download_file(url: str, path: Path) -> Path:
    log.info("downloading %s", url)
    with path.open("wb") as file:
        try:
            with urllib.request.urlopen(url, timeout=60) as response:
                shutil.copyfileobj(response, file)
                if response.length:
                    raise http.client.IncompleteRead(b"", response.length)
        except (OSError, http.client.HTTPException) as error:
            raise RecrepError(f"{url}: download failed ({error}). Fetch it yourself and pass --corpus FILE.") from None
    return path


def _extract_archive(archive: Path, directory: Path, source: StrPath) -> None:
    directory.mkdir()
    try:
        if zipfile.is_zipfile(archive) and not tarfile.is_tarfile(archive):
            with zipfile.ZipFile(archive) as zip_file:
                for name in zip_file.namelist():
                    _resolve_member_path(directory, name)
                zip_file.extractall(directory)  # It makes no links.
        else:
            with tarfile.open(archive) as tar:
                for member in tar:
                    _extract_member(tar, member, directory)
    except RecrepError as error:
        raise RecrepError(f"{source}: {error} If you trust the archive, unpack it yourself.") from None
    # RuntimeError is zipfile's for a password or an unknown compression.
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise RecrepError(f"{source}: not a whole tar or zip archive ({cause}).") from None


def _extract_member(tar: tarfile.TarFile, member: tarfile.TarInfo, directory: Path) -> None:
    """Extract one member. Links are created here: before Python 3.11.13, chains of them bypass tarfile's filter."""
    path = _resolve_member_path(directory, member.name)
    if member.isfile() or member.isdir():
        tar.extract(member, directory, filter="data")
        return
    if not (member.issym() or member.islnk()):
        raise RecrepError(f"{member.name!r} is a device or a pipe.")
    # With `..` only at its start, a target lies where it seems to, whatever links it passes.
    target = os.path.normpath(member.linkname)
    link_directory = path.relative_to(directory).parent if member.issym() else ""
    if os.path.isabs(target) or Path(os.path.normpath(Path(link_directory, target))).is_relative_to(".."):
        raise RecrepError(f"{member.name!r} links to {member.linkname!r}, outside the archive.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if member.issym():
        path.symlink_to(target)
    elif (
        original := _resolve_member_path(directory, target)
    ) != path:  # tar stores a file that it was given twice as such a link.
        path.hardlink_to(original)


def _resolve_member_path(directory: Path, name: str) -> Path:
    """Return the path of the member `name` inside `directory`. A leading slash is dropped, as in tar and unzip."""
    path = directory
    for component in Path(name.lstrip("/")).parts:
        path /= component
        if component == ".." or path.is_symlink():
            raise RecrepError(f"{name!r} leads through `..` or a link, and so could lie outside the archive.")
    return path
