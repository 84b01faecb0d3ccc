import pytest

from nbmapreduce.core.urls import is_url


@pytest.mark.parametrize(
    "name", ["s3://bucket", "https://host/a", "zip://a.csv::b.zip", "simplecache::s3://bucket"]
)
def test_urls(name):
    assert is_url(name)


@pytest.mark.parametrize("name", ["a.csv", "C://data", "data::v2.csv", "mirror/http://host/a", ""])
def test_paths(name):
    assert not is_url(name)
