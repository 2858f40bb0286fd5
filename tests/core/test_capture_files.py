from wavesight.core.capture_files import find_capture_files


def test_only_captures_are_listed(tmp_path):
    captures = ["a/labels.csv", "a/x/walk.dat", "b/events.csv", "c.pcap"]
    other_files = [
        "README.txt",
        "a/walk.truth.json",
        "a/Thumbs.db",
        "a/.walk.dat",
        ".git/x",
        "__MACOSX/a/x.dat",
    ]
    archive_outputs = ["out/events.csv", "out/parts/version-1", "out/parts/0.jsonl.gz"]
    for name in captures + other_files + archive_outputs:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("type,mac,data\n")
    (tmp_path / "captures.csv").write_text("File;Label\n", encoding="utf-16")
    assert find_capture_files(tmp_path) == [tmp_path / name for name in captures]


def test_symbolic_links_are_followed_except_cycles(tmp_path):
    for name in ("root", "external"):
        (tmp_path / name).mkdir()
    (tmp_path / "external/walk.dat").touch()
    (tmp_path / "root/site").symlink_to(tmp_path / "external")
    (tmp_path / "root/parent").symlink_to(tmp_path)
    (tmp_path / "external/root").symlink_to(tmp_path / "root")
    assert find_capture_files(tmp_path / "root") == [tmp_path / "root/site/walk.dat"]
