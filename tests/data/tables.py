"""A small table of patients, and how the tests read a file as a table."""

from tests.data.samples import loaded, patients

FRAME = patients()
CLEAN = FRAME.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)


def read(folder, content, **keys):
    (path := folder / "t.csv").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return loaded({"name": "csv", "path": path, "target": "ill"} | keys)
