"""Locate the course's data files."""

from pathlib import Path

from ..data.fetch import COURSE_FILES, fetch_course_files


def locate_course_files(directory: str, root_directory: Path) -> dict[str, Path]:
    """Return the evidence, train, dev and test paths in `directory`, downloading missing files, or the "sample"."""
    if directory == "sample":
        from ..data.bundled import SAMPLE

        return SAMPLE
    paths = {role: root_directory / directory / remote.name for role, remote in COURSE_FILES.items()}
    return paths if all(map(Path.exists, paths.values())) else fetch_course_files(root_directory / directory)
