"""The sections of the site file are made of these types."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo


def _beside_site_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


File = Annotated[Path, AfterValidator(_beside_site_file)]
WebAddress = Annotated[str, Field(pattern=r"^https?://\S+$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
