"""What a store's address says, and how it is shown without its password."""

import re

SECRET_OPTION = re.compile(r"(?<=[?&])(\w*password|passwd|pwd|odbc_connect)=[^&]*&?", re.IGNORECASE)


def is_server(uri: str) -> bool:
    return _scheme(uri) in ("http", "https")


def is_database_server(uri: str) -> bool:
    return _scheme(uri) in ("postgresql", "mysql", "mssql")


def is_file(uri: str) -> bool:
    return _scheme(uri) in ("", "file", "sqlite") and not uri.startswith("databricks")


def without_password(uri: str) -> str:
    if is_file(uri):
        return uri
    # A database's password may hold any character, while a web address may have an @ in its path.
    login = r"://[^/]*@" if is_server(uri) else r"://.*@"
    return re.sub(login, "://", SECRET_OPTION.sub("", uri), count=1).rstrip("?&")


def hiding_password(text: str, uri: str) -> str:
    """For a library's error. It may quote the address, or take a password's end for the host."""
    shown = without_password(uri)
    return text if shown == uri else re.sub(r"[^\s\"']*@", "", text.replace(uri, shown))


def _scheme(uri: str) -> str:
    """Not by `urlsplit`, which refuses a password that has a bracket."""
    found = re.match(r"([a-z][a-z\d]*)[\w+.-]*:", uri.lower())
    return found[1] if found else ""
