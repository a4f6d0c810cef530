from typing import Annotated, ClassVar

from pydantic import Field

from benchloom.tasks.step import Count, DataFile, Natural, Pretrained, Step


class Pack(Step):
    multi_rank: ClassVar[bool] = False
    has_output: ClassVar[bool] = True

    gpus: Natural | None = 0
    data: DataFile
    tokenizer: Pretrained
    max_length: Annotated[int, Field(ge=2, lt=2**31)]
    limit: Count | None = None
