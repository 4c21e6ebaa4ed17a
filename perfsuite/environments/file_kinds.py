"""What a file's name tells of its part in a project."""

import re
from pathlib import Path, PurePosixPath

from perfsuite.base.paths import is_environment

_PROSE = re.compile(
    r".*\.(md|mdx|markdown|rst|adoc|asciidoc|tex|ipynb|cff)"
    r"|(readme|license|licence|notice|copying|authors|changelog|changes|codeowners)([-_.].*)?(?<!\.py)",
    re.IGNORECASE,
)
_LISTS_OF_PATHS = re.compile(r"\..*ignore|\.gitattributes|MANIFEST\.in|\.editorconfig")
_CI_FILE = re.compile(
    r"\.(gitlab-ci|travis|drone|woodpecker|cirrus|pre-commit-config|readthedocs)\.ya?ml"
    r"|(azure-pipelines|bitbucket-pipelines|cloudbuild|appveyor|codecov|mkdocs).*\.ya?ml"
    r"|Jenkinsfile|tox\.ini|noxfile\.py|pytest\.ini"
)
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.\w+|conftest\.py")
_BYSTANDERS_FOLDERS = frozenset(
    {"doc", "docs", "test", "tests", ".github", ".gitlab", ".circleci", ".buildkite", ".ci", "ci"}
)
_NEVER_NEEDED = re.compile(r"__pycache__|node_modules|\.git|\.perfsuite|.*\.(egg-info|pyc)")


def is_prose(name: str) -> bool:
    return bool(_PROSE.fullmatch(PurePosixPath(name).name))


def is_bystander(name: str) -> bool:
    """Prose, ignore files, CI files and tests: they speak of what ships, and are no part of it."""
    path = PurePosixPath(name)
    patterns = (_PROSE, _LISTS_OF_PATHS, _CI_FILE, _TEST_FILE)
    in_their_folder = not _BYSTANDERS_FOLDERS.isdisjoint(path.parts[:-1])
    return in_their_folder or any(pattern.fullmatch(path.name) for pattern in patterns)


def is_never_needed(path: Path) -> bool:
    """An environment, or what tools leave behind and make again."""
    return is_environment(path) or bool(_NEVER_NEEDED.fullmatch(path.name))


def is_dockerfile(name: str) -> bool:
    return bool(re.fullmatch(r"(.*[-_.])?(docker|container)file([-_.].*)?", name, re.IGNORECASE))
