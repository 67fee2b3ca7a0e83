"""Which files make up a corpus, and how much text they hold, without reading them."""

from pathlib import Path

from engine.core.config import CorpusConfig
from engine.paths import BUNDLED, BUNDLED_CORPUS
from engine.text.files import suffix_of

BUNDLED_FILE = BUNDLED / "corpus" / "english.jsonl"
PLAIN_SUFFIXES = (".txt", ".md", ".text", ".raw")
SOURCE_SUFFIXES = (
    ".c", ".cc", ".cpp", ".cs", ".css", ".cu", ".go", ".h", ".hpp", ".hs", ".java", ".jl", ".js",
    ".jsx", ".kt", ".lean", ".lua", ".ml", ".php", ".pl", ".py", ".r", ".rb", ".rs", ".rst",
    ".scala", ".sh", ".sql", ".swift", ".tex", ".ts", ".tsx",
)  # fmt: skip
COMPRESSED_SUFFIXES = (".gz", ".parquet", ".xlsx")
BYTES_PER_TOKEN = 4
USUAL_COMPRESSION = 3
HELD_OUT_SHARE = 1 / 8  # Of a small corpus, for each held-out part whose size is automatic.


def visible_files(folder: Path) -> list[Path]:
    """The files under a folder, in order, without hidden files and those in hidden folders."""
    found = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file():
            found.append(path)
        elif path.is_dir() and not path.is_symlink():
            found += visible_files(path)
    return found


def text_files(files: list[Path]) -> list[Path]:
    """The prose and source files among a folder's files, or none if the folder is a dataset.

    A dataset's tables come with a README, a licence and perhaps one script that loads them.
    """
    prose = [file for file in files if suffix_of(file) in PLAIN_SUFFIXES]
    source = [file for file in files if suffix_of(file) in SOURCE_SUFFIXES]
    has_prose = any(file.stem.lower() not in ("readme", "license") for file in prose)
    has_other_files = len(prose) + len(source) < len(files)
    if has_prose or len(source) > 1 or (source and not has_other_files):
        return sorted(prose + source)
    return []


def rough_tokens(source: str) -> int | None:
    """About how many tokens a corpus has, or None for a dataset on the hub."""
    path = BUNDLED_FILE if source == BUNDLED_CORPUS else Path(source)
    if not path.exists():
        return None
    files = visible_files(path) if path.is_dir() else [path]
    n_bytes = 0
    for file in text_files(files) or files:
        packed = file.suffix.lower() in COMPRESSED_SUFFIXES
        n_bytes += file.stat().st_size * (USUAL_COMPRESSION if packed else 1)
    return n_bytes // BYTES_PER_TOKEN


def expected_size(config: CorpusConfig, setting: str, share: float = 1, unit: int = 1) -> float:
    """About what a size will settle to, if it may take a `share` of the corpus's tokens.

    `unit` is the number of tokens in one of whatever the setting counts.
    """
    size = getattr(config, setting)
    n_tokens = rough_tokens(config.corpus) if setting in config.automatic else None
    return size if n_tokens is None else min(size, share * n_tokens / unit)
