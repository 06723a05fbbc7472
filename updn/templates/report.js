// The error browser. Users' text is only ever appended as text.
const PAGE = 12;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

for (const browser of document.querySelectorAll(".browser")) {
  const sample = JSON.parse(browser.querySelector("script").textContent);
  const [form, count, cards, more] = ["form", ".count", ".cards", "button"].map((one) => browser.querySelector(one));
  const isRight = ([, score]) => score >= sample.right;
  let matching, models;

  const answerRow = (item, model) => {
    const [answer, , confidence] = item.answers[model], right = isRight(item.answers[model]);
    const dot = element("span", "dot");
    dot.style.background = sample.colours[sample.models[model]];
    const sure = confidence === null ? "" : ` ${sample.calibrated[model] ? "" : "~"}${Math.round(100 * confidence)}%`;
    const said = element("span", right ? "right" : "wrong", `${right ? "✓" : "✗"} ${answer}`);
    return element("li", "", element("span", "", dot, sample.models[model]), element("span", "", said, sure));
  };

  const card = (item) => {
    const references = item.references.map(([answer, votes]) => (votes > 1 ? `${answer} ×${votes}` : answer));
    const remarks = [`References: ${references.join(", ")}`, item.original && `Rewords: ${item.original}`];
    return element(
      "article", "card",
      Object.assign(element("img", ""), { src: sample.photos[item.photo], alt: "The photo that is asked about" }),
      element("p", "question", item.question),
      ...[...remarks, [item.type, ...item.slices].join(" · ")].filter(Boolean).map((text) => element("p", "", text)),
      element("ul", "", ...models.map((model) => answerRow(item, model))),
    );
  };

  const showMore = () => {
    cards.append(...matching.slice(cards.childElementCount, cards.childElementCount + PAGE).map(card));
    count.textContent = `Showing ${cards.childElementCount} of ${matching.length} that match.`;
    more.hidden = cards.childElementCount === matching.length;
  };

  const filter = () => {
    const { model, type, slice, outcome, text } = Object.fromEntries(new FormData(form));
    const wanted = text.trim().toLowerCase();
    models = model ? [Number(model)] : [...sample.models.keys()];
    matching = sample.items.filter((item) => {
      const answers = models.map((one) => item.answers[one]), right = answers.every(isRight);
      const disagree = item.answers.some(isRight) && !item.answers.every(isRight);
      const texts = [item.question, ...[...item.references, ...answers].map(([answer]) => answer)];
      return (!type || item.type === type) && (!slice || item.slices.includes(slice))
        && { "": true, right, wrong: !right, "models disagree": disagree }[outcome]
        && texts.some((one) => one.toLowerCase().includes(wanted));
    });
    cards.replaceChildren();
    showMore();
  };

  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", showMore);
  filter();
}
