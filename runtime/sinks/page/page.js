"use strict";

const PICTURE_EVERY_MS = 66;
const RETRY_MS = 1000;
const PATIENCE_MS = 3000;
const NOTHING = { state: "unknown", depth_m: null, disparity_px: null };

const element = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((done) => setTimeout(done, ms));
let shownNumber = -1;
let hasDepth = false;
let pointer = null;

async function ask(route) {
  const response = await fetch(route, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

function showProblems(problems, framesArrive = false) {
  document.body.classList.toggle("problem", problems.length > 0);
  document.body.classList.toggle("stale", problems.length > 0 && !framesArrive);
  element("state").textContent = !problems.length ? "Live" : framesArrive ? "No depth" : "Stale";
  element("problems").textContent = problems.join(" ");
}

function showStatus(status) {
  showProblems(status.problems, status.fps > 0);
  element("warnings").textContent = status.warnings.join(" ");
  element("figures").textContent = [
    `${status.fps.toFixed(1)} FPS`,
    ...(status.latency_ms === null ? [] : [`${status.latency_ms.toFixed(0)} ms latency`]),
    `${status.frames} frames`,
    `${status.dropped} dropped`,
    ...(status.skew_ms < 1 ? [] : [`${status.skew_ms.toFixed(0)} ms skew`]),
  ].join(" · ");
}

function showPicture(picture) {
  shownNumber = picture.number;
  hasDepth = picture.scale.length > 0;
  document.querySelectorAll("figure").forEach((figure, place) => {
    const [caption, source] = picture.panels[place];
    Object.assign(figure.querySelector("img"), { src: source, alt: caption });
    figure.querySelector("figcaption").textContent = caption;
  });
  const colours = picture.ramp.map((colour) => `rgb(${colour})`);
  element("ramp").style.background = `linear-gradient(to right, ${colours})`;
  element("ticks").replaceChildren(
    ...picture.scale.map((textContent) => Object.assign(document.createElement("span"), { textContent })),
  );
  element("scale").hidden = !hasDepth;
  element("cloud").hidden = !picture.has_cloud;
  element("note").textContent = picture.note;
}

async function showDistance() {
  const wanted = pointer && hasDepth;
  if (wanted) {
    const { state, depth_m, disparity_px } = await ask(`distance?x=${pointer.x}&y=${pointer.y}`).catch(() => NOTHING);
    let text = state.replace("_", " ");
    if (disparity_px !== null) text = `${disparity_px.toFixed(1)} px`;
    if (depth_m !== null) text = `${depth_m.toFixed(2)} m`;
    element("distance").textContent = text;
  }
  element("distance").hidden = !(wanted && pointer);
}

function followPointer(event) {
  const box = event.target.getBoundingClientRect();
  const share = (offset, length) => Math.min(1, Math.max(0, offset / length)).toFixed(4);
  pointer = { x: share(event.clientX - box.left, box.width), y: share(event.clientY - box.top, box.height) };
  Object.assign(element("distance").style, { left: `${event.clientX}px`, top: `${event.clientY}px` });
}

for (const image of document.images) {
  image.addEventListener("pointermove", followPointer);
  image.addEventListener("pointerdown", followPointer);
  // A finger's reading stays after it lifts.
  image.addEventListener("pointerleave", (event) => event.pointerType === "touch" || (pointer = null));
}

async function follow() {
  for (;;) {
    const pause = sleep(document.hidden ? RETRY_MS : PICTURE_EVERY_MS);
    try {
      const { status, picture } = await ask(`frame?after=${shownNumber}`);
      showStatus(status);
      if (picture.panels) showPicture(picture);
      await showDistance();
    } catch {
      showProblems(["edgestereo does not answer. Retrying."]);
      element("figures").textContent = "";
      element("distance").hidden = true;
      shownNumber = -1;
      await sleep(RETRY_MS);
    }
    await pause;
  }
}

follow();
