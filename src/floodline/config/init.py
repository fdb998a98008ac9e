"""`floodline.init`: a settings file to start from."""

from pathlib import Path

from floodline.arguments import AnyPath
from floodline.config.settings import Settings
from floodline.config.template import template
from floodline.errors import InputError
from floodline.output_files import check_output, whole_file


def init(file: AnyPath = "floodline.toml") -> Path:
    """Write every setting of `watch`, explained and commented out. Raises `InputError` if the file exists."""
    path = Path(file)
    if path.exists() or path.is_symlink():
        raise InputError(f"{path}: exists already, and was left as it is. Name another file")
    check_output(path, [])
    with whole_file(path) as draft:
        draft.chmod(0o600)  # notification URLs hold passwords
        draft.write_text(template(Settings), encoding="utf-8")
    return path
