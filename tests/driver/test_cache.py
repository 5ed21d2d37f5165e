"""The stamps that tell the cache of builds when code has changed."""

from loomc.driver import cache


def test_a_link_to_nothing_is_no_part_of_a_package(tmp_path):
    (tmp_path / "mine.py").write_text("")
    before = cache.stamps_of(tmp_path)
    (tmp_path / ".#mine.py").symlink_to("someone@somewhere.1234")
    assert cache.stamps_of(tmp_path) == before != []
