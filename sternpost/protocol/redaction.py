"""What a secret looks like in a program's output."""

import re

_SECRETS = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
    r"|\b[a-z0-9]{6}\.[a-z0-9]{16}\b"  # a bootstrap token
    r"|(?<=-key-data: )\S+"
    r"|(?<=://)[^/@\s]+:[^/@\s]+(?=@)",  # a password in a URL
    re.DOTALL,
)


def redact(text: str) -> str:
    return _SECRETS.sub("[secret]", text)
