// Makes a trace's phases into a player. It needs no kernel, so it also plays in a saved notebook.
// An untrusted notebook runs no script, and shows all the phases instead.
document.querySelectorAll("script.nbmr-playable").forEach(data => {
  const STEP_MILLISECONDS = 2000, WAY_RECORDS = 8, GREY = "128,128,128";
  const trace = JSON.parse(data.textContent), card = data.parentElement;
  data.remove();
  const all = card.querySelector(".nbmr-phases"), sampleChip = all.querySelector(".nbmr-chip");
  let step = 0, followed = -1, timer = null;

  // Text is only ever appended as text, so no record can become markup.
  function make(tag, style, ...children) {
    const element = document.createElement(tag);
    element.style.cssText = style;
    element.append(...children);
    return element;
  }
  const named = (className, element) => Object.assign(element, {className});
  const muted = text => make("span", "opacity:0.72", text);
  const more = count => count > 0 ? [muted(`and ${count.toLocaleString("en")} more`)] : [];
  const isFollowed = ([, keys]) => keys.includes(followed);

  function chip(record) {
    const [text, keys, partition] = record, chosen = isFollowed(record);
    const colour = trace.keys[chosen ? followed : keys.length === 1 ? keys[0] : -1]?.[1] ?? GREY;
    const element = sampleChip.cloneNode(), label = sampleChip.firstChild.cloneNode();
    label.append(chosen ? `★ ${text}` : text);
    element.append(label, partition === null ? "" : make("b", "margin-left:5px", `→${partition}`));
    element.title = text;
    Object.assign(element.style, {
      borderColor: `rgb(${colour})`,
      backgroundColor: `rgba(${colour},0.24)`,
      fontWeight: chosen ? "bold" : "",
      opacity: chosen || followed < 0 ? 1 : 0.5,
    });
    return element;
  }

  function phase(number) {
    const copy = all.children[number].cloneNode(true);
    copy.querySelectorAll(".nbmr-records").forEach((place, i) => {
      const {records, total} = trace.phases[number].lanes[i];
      const shown = records.filter((record, at) => at < trace.shown || isFollowed(record));
      if (total) place.replaceChildren(...shown.map(chip), ...more(total - shown.length));
    });
    return copy;
  }

  function stopsIn(lane) {
    const records = lane.records.filter(isFollowed), total = lane.many[followed] ?? records.length;
    const chips = records.slice(0, WAY_RECORDS).map(chip);
    return total ? [muted(`${lane.name} `), ...chips, ...more(total - chips.length), " \u00a0 "] : [];
  }

  function way() {
    const rows = trace.phases.map(({name, lanes}, number) => make(
      "div", `display:flex;flex-wrap:wrap;padding-top:3px;border-top:1px solid rgba(${GREY},0.3)`,
      make("div", `width:140px;${number === step ? "font-weight:bold" : ""}`, `${number + 1}. ${name}`),
      make("div", "flex-grow:1;width:220px", ...lanes.flatMap(stopsIn))));
    const heading = make("div", "margin:10px 0 3px;font-weight:bold;overflow-wrap:anywhere", `The way of ${trace.keys[followed][0]}`);
    return named("nbmr-path", make("div", "", heading, ...rows));
  }

  function crumbs() {
    const crumb = ({name}, number) => {
      const look = number === step ? "font-weight:bold;color:white;background:rgb(22,110,195)" : `opacity:${number < step ? 1 : 0.6}`;
      const element = make("span", `padding:2px 9px;border-radius:11px;white-space:nowrap;cursor:pointer;${look}`, name);
      element.onclick = () => go(number);
      return [number ? " › " : "", named(number === step ? "nbmr-step" : "", element)];
    };
    return make("div", "margin:6px 0;line-height:24px", ...trace.phases.flatMap(crumb));
  }

  function draw() {
    const before = step ? [phase(step - 1), make("div", "text-align:center;font-size:18px", "↓")] : [];
    screen.replaceChildren(crumbs(), ...before, phase(step), followed < 0 ? "" : way());
    play.textContent = timer ? "Pause" : "Play";
    for (const [button, end] of [[back, 0], [forward, trace.phases.length - 1]]) {
      button.disabled = step === end;
      button.style.opacity = button.disabled ? 0.45 : 1;
    }
  }

  function go(to, playing = false) {
    clearTimeout(timer);
    step = to;
    const goesOn = playing && step < trace.phases.length - 1;
    timer = goesOn ? setTimeout(() => go(step + 1, true), STEP_MILLISECONDS) : null;
    draw();
  }

  const CONTROL = `font:inherit;color:inherit;padding:3px 12px;border:1px solid rgba(${GREY},0.5);border-radius:5px;background:rgba(${GREY},0.14);cursor:pointer`;
  const button = (text, onclick) => Object.assign(make("button", `${CONTROL};min-width:64px`, text), {onclick});
  const back = button("Back", () => go(step - 1)), forward = button("Step", () => go(step + 1));
  const play = button("Play", () => go(forward.disabled ? 0 : step, !timer));
  const option = text => make("option", "color:black;background:white", text);
  const keys = make("select", `${CONTROL};max-width:200px`, option("no key"), ...trace.keys.map(([key]) => option(key)));
  if (trace.otherKeys) keys.append(Object.assign(option(`${trace.otherKeys} more: trace fewer records`), {disabled: true}));
  keys.onchange = () => { followed = keys.selectedIndex - 1; draw(); };

  const controls = make("div", "display:flex;flex-wrap:wrap;align-items:center;gap:6px", back, forward, play, make("label", "white-space:nowrap", "Follow ", keys));
  const screen = named("nbmr-player", make("div", ""));
  const fold = make("details", "margin-top:6px", make("summary", "cursor:pointer;opacity:0.72", "All steps of the trace"));
  all.replaceWith(controls, screen, fold);
  fold.append(all);
  draw();
});
