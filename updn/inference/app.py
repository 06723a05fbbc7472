"""A local web page to ask about a photo, try rewordings side by side and see the attention."""

import html
from pathlib import Path
from typing import Any

from updn.checkpoints.loading import load_model
from updn.errors import UpdnError, brief
from updn.inference.asking import answer_and_attend
from updn.modeling.pipeline import require_question
from updn.modeling.vision.photos import open_photo
from updn.pages import render_page

MAX_QUESTIONS = 12


def launch_app(model: str | Path, port: int | None = None, block: bool = True) -> Any:
    """Serve the page on this computer alone, and return the Gradio app."""
    try:
        import gradio as gr
    except ImportError:
        raise UpdnError('The app needs Gradio. In a clone of updn, run: pip install ".[app]"') from None
    loaded, processor = load_model(model)
    processor.extractor  # noqa: B018 - Fetch it now, so that a model that can't read photos is refused at once.

    def respond(photo: str | None, text: str) -> str:
        questions = [line.strip() for line in text.splitlines() if line.strip()] or [""]
        try:
            if photo is None:
                raise UpdnError("Drop in a photo first.")
            if len(questions) > MAX_QUESTIONS:
                raise UpdnError(f"Ask at most {MAX_QUESTIONS} questions at a time.")
            image = open_photo(photo, "The photo")
            inputs = processor(text=[require_question(question) for question in questions], images=image)
        except UpdnError as error:
            return f'<p role="alert">{html.escape(str(error))}</p>'
        results, views = answer_and_attend(loaded, image, inputs, questions, top_k=3)
        return render_page("answers.html", panels=list(zip(results, views, strict=True)))

    with gr.Blocks(title="updn", analytics_enabled=False, delete_cache=(3600, 3600)) as app:
        gr.HTML(f"<h1>Ask about a photo</h1><p>Model: {html.escape(Path(model).name)}</p>")
        with gr.Row():
            with gr.Column(scale=1):
                photo = gr.Image(
                    label="Photo", type="filepath", image_mode=None, sources=["upload", "clipboard"], height=300
                )
                text = gr.Textbox(label="Questions", info="One on each line. Try rewording one.", lines=3)
                button = gr.Button("Ask", variant="primary")
            with gr.Column(scale=2):
                answers = gr.HTML("<p>The answers appear here, with the photo lit where the model looked.</p>")
        gr.on([button.click, text.submit], respond, [photo, text], answers)
    theme = gr.themes.Default(primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["monospace"])
    try:
        app.launch(
            server_name="127.0.0.1", server_port=port, share=False, prevent_thread_lock=not block,
            theme=theme, footer_links=[], ssr_mode=False, mcp_server=False, max_file_size="200mb",
        )  # fmt: skip
    except OSError as error:
        raise UpdnError(f"Could not start the app ({brief(error)}). Try another --port.") from error
    return app
