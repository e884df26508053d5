"""Repositories of a model's files: a local folder, or the Hugging Face hub."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from rlx_studio.errors import StudioError
from rlx_studio.process.environment import unless_set, variables

CONFIG = "config.json"

# The hub's client would otherwise make a request of its own, and report on the user's tools.
with variables(unless_set("HF_HUB_DISABLE_TELEMETRY", "1")):
    import huggingface_hub.constants  # noqa: F401


class Repository(ABC):
    """A model's files, by name."""

    @abstractmethod
    def find(self, name: str) -> Path | None:
        """A file, if it is already on this machine."""

    def fetch(self, name: str) -> Path | None:
        """A file, downloaded if need be. None if the model has no such file."""
        return self.find(name)

    def fetch_optional(self, name: str) -> Path | None:
        """A file that the model can run without, so being offline is no error."""
        try:
            return self.fetch(name)
        except StudioError as error:
            warnings.warn(f"{error}; going on without it", stacklevel=2)
        return None


@dataclass(frozen=True)
class Folder(Repository):
    path: Path

    def find(self, name: str) -> Path | None:
        return file if (file := self.path / name).is_file() else None

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Hub(Repository):
    repo_id: str
    commit: str
    subfolder: str = ""
    """Where the model's files are, with a slash at its end."""

    @classmethod
    def open(cls, repo_id: str, first: str, revision: str | None) -> "Hub":
        """Fetch one file alone, and pin every later file to the same commit."""
        file = _download(repo_id, first, revision, pinned=False)
        if file is None:
            hint = f"; to open a file of it, name that, as in {repo_id}/model.gguf"
            raise StudioError(f"{repo_id} has no {first}{hint if first == CONFIG else ''}")
        return cls(repo_id, commit=file.parents[first.count("/")].name)

    def offers(self, name: str) -> bool:
        """Whether a file can be had now. Asking downloads nothing, and is never retried."""
        return _ask(self.repo_id, self.subfolder + name, self.commit) is None

    def name_of(self, file: Path) -> str:
        """What the hub calls a file that is, or will be, in the cache."""
        return file.as_posix().rpartition(f"/{self.commit}/{self.subfolder}")[2]

    def find(self, name: str) -> Path | None:
        return Path(cached) if isinstance(cached := self._cached(name), str) else None

    def fetch(self, name: str) -> Path | None:
        if self._cached(name):
            return self.find(name)
        return _download(self.repo_id, self.subfolder + name, self.commit, pinned=True)

    def _cached(self, name: str) -> object:
        """The file's path; or a mark, if this commit is known to lack it; or else None."""
        from huggingface_hub import try_to_load_from_cache

        return try_to_load_from_cache(self.repo_id, self.subfolder + name, revision=self.commit)

    def __str__(self) -> str:
        return f"{self.repo_id}/{self.subfolder}".removesuffix("/")


def _ask(repo_id: str, name: str, revision: str | None) -> Exception | None:
    """What stands in the way of a download now, if anything does."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(repo_id, name, revision=revision))
    except Exception as error:  # The hub's HTTP client, and so its errors, vary by release.
        return error
    return None


def _download(repo_id: str, name: str, revision: str | None, pinned: bool) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    # Left to itself, the client would retry a network that is not there for half a minute a file.
    obstacle = _ask(repo_id, name, revision)
    answer = obstacle.response if isinstance(obstacle, errors.HfHubHTTPError) else None
    offline = obstacle is not None and answer is None
    try:
        return Path(hf_hub_download(repo_id, name, revision=revision, local_files_only=offline))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.RevisionNotFoundError:
        cause = f"it has no branch, tag or commit named {revision!r}"
    except errors.GatedRepoError:
        cause = "the model is gated; accept its terms on the hub, then run `hf auth login`"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = "there is no such folder, and no model of that name that you can see on the hub"
    except errors.LocalEntryNotFoundError:
        if pinned and answer is not None and answer.status_code == HTTPStatus.NOT_FOUND:
            return None  # A mirror does not say what it did not find.
        fault = "cannot be reached" if offline else "did not supply it"
        cause = f"{name} is not cached, and the hub {fault}"
        cause = cause if pinned else f"there is no such folder, {cause}"
        cause += f" ({str(obstacle).splitlines()[0]})" if str(obstacle or "") else ""
    except Exception as error:
        cause = f"downloading {name} failed: {error}".splitlines()[0]
    raise StudioError(f"cannot open {repo_id}: {cause}")
