"""Puts, lists and gets objects with boto3, and prints what came back."""

import io
import sys

import boto3
from botocore.config import Config

url, key_id, secret = sys.argv[1:]
s3 = boto3.client(
    "s3",
    endpoint_url=url,
    region_name="eu-west-1",
    aws_access_key_id=key_id,
    aws_secret_access_key=secret,
    config=Config(s3={"addressing_style": "path"}, retries={"total_max_attempts": 1}),
)
names = ["a b+c", "é/日本語", "100%25", "a//b/", "x/./y", "x/../y", "?&=#;:@", "(*)'!~"]
for name in names:
    key = f"odd keys/{name}"
    s3.put_object(
        Bucket="bucket", Key=key, Body=name.encode(), Metadata={"note": "a  b"}
    )
    assert s3.get_object(Bucket="bucket", Key=key)["Body"].read() == name.encode()
listed = s3.list_objects_v2(Bucket="bucket", Prefix="odd keys/")["Contents"]
assert [entry["Key"] for entry in listed] == sorted(
    f"odd keys/{name}" for name in names
)
print(f"listed: {len(listed)}")

large = bytes(range(256)) * (11 * 4096)
s3.upload_fileobj(io.BytesIO(large), "bucket", "large file")
assert s3.get_object(Bucket="bucket", Key="large file")["Body"].read() == large
print(f"multipart: {len(large)} bytes")
