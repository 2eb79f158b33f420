"""Deletes an object from S3 without leaving a folder marker.

Arrow's own `delete_file` writes an empty object for the folder each time. That doubles a mirror's
writes, and rewrites that one object more often than some stores allow.
"""

import os
from collections.abc import Callable
from urllib.parse import parse_qsl, urlsplit


def s3_deleter(url: str, region: str) -> Callable[[str], None]:
    """A function that deletes "bucket/key", at the server that Arrow uses for this URL."""
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session

    options = dict(parse_qsl(urlsplit(url).query))
    endpoint = options.get("endpoint_override") or os.getenv("AWS_ENDPOINT_URL_S3")
    if endpoint and "://" not in endpoint:
        endpoint = f"{options.get('scheme', 'https')}://{endpoint}"
    config = Config(max_pool_connections=16)
    client = Session().create_client(
        "s3", region or "us-east-1", endpoint_url=endpoint, config=config
    )

    def delete(path: str) -> None:
        bucket, _, key = path.partition("/")
        try:
            client.delete_object(Bucket=bucket, Key=key)
        except (BotoCoreError, ClientError) as error:
            missing = getattr(error, "response", {}).get("Error", {}).get("Code") == "NoSuchKey"
            raise (FileNotFoundError if missing else OSError)(str(error)) from None

    return delete
