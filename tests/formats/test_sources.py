import pytest

from fauve.formats import list_files


@pytest.fixture
def linked(tmp_path, monkeypatch):
    """A folder with links to another, to itself, to its parent, to a file and to each other."""
    monkeypatch.chdir(tmp_path)
    for name in ("data/a.fits", "data/sub/b.fits", "disk/c.fits", "unrelated/d.fits"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    links = {"more": "../disk", "self": ".", "sub/back": "..", "up": "..", "z.fits": "a.fits"}
    for name, target in (links | {"x.fits": "y.fits", "y.fits": "x.fits"}).items():
        (tmp_path / "data" / name).symlink_to(target)
    return tmp_path


@pytest.mark.parametrize("source", ["data", "data/**/*.fits", "d?ta/**/**/?.fits"])
def test_links_are_followed_and_each_file_is_listed_once(linked, source):
    found = [file.as_posix() for file in list_files(source)]
    assert found == ["data/a.fits", "data/more/c.fits", "data/sub/b.fits"]


def test_a_file_that_is_named_twice_keeps_its_first_place(linked):
    names = ["disk/c.fits", "data", linked / "data/sub/../a.fits", "disk/*"]
    assert [file.name for file in list_files(names)] == ["c.fits", "a.fits", "b.fits"]


def test_a_link_to_nothing_is_listed_so_that_reading_reports_it(linked):
    (linked / "disk/e.fits").symlink_to("unmounted/e.fits")
    assert [file.name for file in list_files("disk")] == ["c.fits", "e.fits"]
