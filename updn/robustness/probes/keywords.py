"""A question's RAKE keywords, in their order."""

import re
from functools import cache
from typing import Any


@cache
def _rake() -> Any:
    from bm25s.stopwords import STOPWORDS_EN_PLUS  # NLTK's English list, which NLTK itself would download.
    from rake_nltk import Rake

    return Rake(set(STOPWORDS_EN_PLUS), sentence_tokenizer=lambda text: [text], word_tokenizer=_tokens)


def _tokens(text: str) -> list[str]:
    return [token if token[0].isalnum() else "," for token in re.findall(r"[^\W_]+|\S", text.lower())]


def keywords(question: str) -> str:
    """The keywords joined by spaces; empty if the question is all stop words."""
    rake = _rake()
    rake.extract_keywords_from_text(question)
    chosen = {word for phrase in rake.get_ranked_phrases() for word in phrase.split()}
    return " ".join(token for token in _tokens(question) if token in chosen)
