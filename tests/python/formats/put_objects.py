"""Uploads files to the store that the AWS_* variables name. The arguments are each URL and then its file."""

import os
import sys
from pathlib import Path

from pyarrow.fs import S3FileSystem


def main() -> None:
    store = S3FileSystem(
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        region="us-east-1",
        allow_delayed_open=True,
    )
    for url, path in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        with store.open_output_stream(url.removeprefix("s3://"), compression=None) as out:
            out.write(Path(path).read_bytes())


if __name__ == "__main__":
    main()
