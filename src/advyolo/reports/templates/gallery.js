const MAX_ZOOM = 32;
const ARROWS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};

// Shows one image of one detector's gallery at a time. All its panels zoom and move together.
function setUpGallery(gallery) {
  const one = selector => gallery.querySelector(selector);
  const every = selector => [...gallery.querySelectorAll(selector)];
  let cause = every(".chips button")[0].value;
  let place = 0;
  let zoom = 1;
  let centre = [0.5, 0.5];  // in shares of the picture's width and height
  let dragged = null;

  function show() {
    const items = every(".item").filter(item => item.dataset.cause === cause);
    place = (place + items.length) % items.length;
    centre = centre.map(at => Math.min(Math.max(at, 0.5 / zoom), 1 - 0.5 / zoom));
    one(".place").textContent = `image ${place + 1} of ${items.length}`;
    one(".zoom").textContent = `${zoom}×`;
    every(".chips button").forEach(chip => chip.setAttribute("aria-pressed", chip.value === cause));
    every(".item").forEach(item => item.classList.toggle("off", item !== items[place]));
    items[place].querySelectorAll(".picture").forEach(picture => frame(picture, zoom, centre));
  }

  function frame(picture, factor, middle) {
    const size = picture.dataset.size.split(" ").map(Number);
    const corner = size.map((side, axis) => side * (middle[axis] - 0.5 / factor));
    picture.setAttribute("viewBox", [...corner, ...size.map(side => side / factor)].join(" "));
    picture.classList.toggle("zoomed", factor > 1);
  }

  function turnTo(newCause, newPlace) {
    every(".zoomed").forEach(picture => frame(picture, 1, [0.5, 0.5]));
    cause = newCause;
    place = newPlace;
    zoom = 1;
    one(".picked").textContent = "";
    show();
  }

  function magnify(factor) {
    zoom = Math.min(Math.max(zoom * factor, 1), MAX_ZOOM);
    show();
  }

  // Move the view by shares of what is shown.
  function move(shares) {
    centre = centre.map((at, axis) => at + shares[axis] / zoom);
    show();
  }

  function pointedAt(event, picture) {
    const box = picture.getBoundingClientRect();
    return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  }

  function showChosenBoxes() {
    for (const choice of every(".legend input")) {
      every(`.picture .${choice.value}`).forEach(box => box.classList.toggle("off", !choice.checked));
    }
  }

  one(".previous").onclick = () => turnTo(cause, place - 1);
  one(".next").onclick = () => turnTo(cause, place + 1);
  one(".in").onclick = () => magnify(2);
  one(".out").onclick = () => magnify(0.5);
  one(".legend").onchange = showChosenBoxes;
  every(".chips button").forEach(chip => chip.onclick = () => turnTo(chip.value, 0));
  for (const link of gallery.closest(".detector").querySelectorAll("a[data-cause]")) {
    link.onclick = () => turnTo(link.dataset.cause, 0);
  }
  for (const picture of every(".picture")) {
    picture.onclick = event => {
      one(".picked").textContent = event.target.matches("polygon") ? event.target.textContent : "";
    };
    picture.ondblclick = event => {
      centre = pointedAt(event, picture).map((at, axis) => centre[axis] + (at - 0.5) / zoom);
      magnify(2);
    };
    picture.onpointerdown = event => {
      dragged = pointedAt(event, picture);
    };
    picture.onpointermove = event => {
      if (!dragged || !event.buttons || zoom === 1) return;
      const now = pointedAt(event, picture);
      move(dragged.map((at, axis) => at - now[axis]));
      dragged = now;
    };
    picture.onkeydown = event => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.key === "+" || event.key === "=") magnify(2);
      else if (event.key === "-") magnify(0.5);
      else if (event.key in ARROWS && zoom > 1) move(ARROWS[event.key].map(direction => direction / 4));
      else return;
      event.preventDefault();
    };
  }
  addEventListener("pointerup", () => {
    dragged = null;
  });
  addEventListener("pageshow", showChosenBoxes);  // after Back, a browser may restore the ticks
  show();
}

document.querySelectorAll(".gallery").forEach(setUpGallery);
