"""What the app answers. A photo always comes in the request itself, and is never written to disk."""

import base64
import re
import secrets
import threading
from collections.abc import Callable
from itertools import zip_longest
from typing import Annotated, TypeVar

import anyio
import msgspec
from PIL import Image
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from updn.errors import UpdnError
from updn.inference.answerer import Answerer, Request, question_fault
from updn.inference.ask import answer_photo, attention_overlay, replies
from updn.modeling.photos import open_photo
from updn.pages import photo_uri, render_page

MAX_BODY = 64_000_000  # Bytes of a request, which leaves 48 MB for its photo.
MAX_QUESTIONS = 12

Body = TypeVar("Body")


class _Inputs(msgspec.Struct):
    image: str
    question: str


class _Parameters(msgspec.Struct, forbid_unknown_fields=True):
    top_k: Annotated[int, msgspec.Meta(ge=1)] | None = None


class _HubBody(msgspec.Struct):
    """The Hub's JSON for visual question answering."""

    inputs: _Inputs
    parameters: _Parameters | None = None


class _PageBody(msgspec.Struct):
    image: str
    questions: str = ""  # One on each line.


class Service:
    def __init__(self, answerer: Answerer, min_confidence: float):
        self.answerer = answerer
        self.min_confidence = min_confidence
        self._turn = threading.Lock()  # A tokenizer takes one caller at a time, and a decoded photo can be large.
        # This fetches the extractor, and refuses at once a model that can't read photos.
        answer_photo(answerer, Image.new("RGB", (224, 224)), ["What is this?"], Request())

    def routes(self) -> Starlette:
        return Starlette(
            routes=[
                Route("/", self.page),
                self._post("/answer", _HubBody, self.answer),
                self._post("/page/photo", _PageBody, self.preview),
                self._post("/page/answers", _PageBody, self.panels),
            ],
            # Other names for this address are how another site's page would reach it.
            middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])],
            exception_handlers={HTTPException: _refusal},
        )

    def page(self, _: HttpRequest) -> Response:
        nonce = secrets.token_urlsafe()
        html = render_page("app.html", model=self.answerer.description, nonce=nonce, max_photo=MAX_BODY * 74 // 100)
        policy = f"default-src 'self'; img-src data:; style-src 'unsafe-inline'; script-src 'nonce-{nonce}'"
        return HTMLResponse(html, headers={"Content-Security-Policy": policy})

    def answer(self, body: _HubBody) -> object:
        questions = [body.inputs.question]
        top_k = body.parameters and body.parameters.top_k
        if fault := question_fault(questions[0]):
            raise UpdnError(fault)
        found = answer_photo(self.answerer, _decoded(body.inputs.image), questions, Request(top_k or Request.top_k))
        (reply,) = replies(questions, found, self.min_confidence)
        marks = {} if reply["calibrated"] else {"calibrated": False}
        if reply["note"]:
            marks["note"] = reply["note"]
        return [{**scored, **marks} for scored in reply["answers"]]

    def preview(self, body: _PageBody) -> str:
        """The photo as the model sees it, in a format that any browser shows."""
        return photo_uri(attention_overlay(_decoded(body.image), None))

    def panels(self, body: _PageBody) -> str:
        lines = [line.strip() for line in body.questions.splitlines() if line.strip()]
        if not 0 < len(lines) <= MAX_QUESTIONS:
            raise UpdnError(f"Ask at most {MAX_QUESTIONS} questions at a time." if lines else "Type a question first.")
        remarks = [(line, question_fault(line)) for line in lines if question_fault(line)]
        questions = [line for line in lines if not question_fault(line)]
        photo = _decoded(body.image)
        found = answer_photo(self.answerer, photo, questions, Request(top_k=3, attention=True))
        views = [attention_overlay(photo, attention) for _, attention in sorted(found.attention.items())]
        panels = list(zip_longest(replies(questions, found, self.min_confidence), views))
        return render_page("answers.html", panels=panels, remarks=remarks, calibrated=found.calibrated)

    def _post(self, path: str, form: type[Body], work: Callable[[Body], object]) -> Route:
        def in_turn(content: bytearray) -> object:
            try:
                body = msgspec.json.decode(content, type=form)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                expected = '{"inputs": {"image": BASE64, "question": TEXT}, "parameters": {"top_k": N}}'
                raise UpdnError(f"{str(error)[:200]}. Send {expected}.") from None
            with self._turn:
                return work(body)

        async def endpoint(request: HttpRequest) -> Response:
            if request.headers.get("sec-fetch-site") == "cross-site":
                raise HTTPException(403, "Requests from other sites' pages are refused.")
            try:
                return JSONResponse(await run_in_threadpool(in_turn, await _content(request)))
            except (UpdnError, ClientDisconnect) as error:
                raise HTTPException(400, str(error)) from None

        return Route(path, endpoint, methods=["POST"])


async def _content(request: HttpRequest) -> bytearray:
    content = bytearray()
    chunks = request.stream()
    if int(request.headers.get("content-length", 0)) <= MAX_BODY:
        async for chunk in chunks:
            content += chunk
            if len(content) > MAX_BODY:
                break
        else:
            return content
    with anyio.move_on_after(2):  # A client that is cut off while it sends never sees the reason.
        async for _ in chunks:
            pass
    raise HTTPException(413, f"The request is over the limit of {MAX_BODY // 1_000_000} MB.")


def _refusal(_: HttpRequest, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


def _decoded(text: str) -> Image.Image:
    try:
        content = base64.b64decode("".join(re.sub(r"^data:[^,]{0,200},", "", text).split()), validate=True)
    except ValueError:
        raise UpdnError("The image must be the photo's content in base64. A path or a URL is not taken.") from None
    return open_photo(content, "This file")
