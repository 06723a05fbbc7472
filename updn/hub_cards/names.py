"""Names as the Hub takes them."""

import re
import unicodedata

import xxhash
from huggingface_hub.utils import HFValidationError, validate_repo_id

from updn.errors import UpdnError


def hub_name(text: str, distinct: bool = False) -> str:
    """`text` in ASCII. If that loses letters, or it has to be `distinct` from its like, a hash of it follows."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9_]+", "-", plain).strip("-")
    lossy = any(letter.isalnum() and not letter.isascii() for letter in unicodedata.normalize("NFKD", text))
    mark = xxhash.xxh32_hexdigest(unicodedata.normalize("NFC", text).encode(errors="replace"))[:6]
    return f"{name}-{mark}".lstrip("-") if lossy or distinct or not name else name


def require_repo_id(name: str) -> None:
    if not name.isascii():
        raise UpdnError(f"The Hub takes only ASCII letters, digits, '-', '_' and '.' in a name, unlike {name!r}.")
    try:
        validate_repo_id(name)
    except HFValidationError as error:
        raise UpdnError(str(error)) from None
