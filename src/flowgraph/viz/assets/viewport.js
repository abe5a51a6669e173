// Pan and zoom for an SVG element. The view is a centre in the drawing's units, and a scale in pixels per unit.
class Viewport {
  static LARGEST_FIT = 1.6;
  static READABLE = 1;
  static DRAG_PIXELS = 4;
  static PAN_PIXELS = 60;

  constructor() {
    addEventListener("resize", () => this.apply());
  }

  show(svg) {
    const { width, height } = svg.viewBox.baseVal;
    this.svg = svg;
    this.whole = { x: width / 2, y: height / 2, width, height };
    this.fit();
    svg.addEventListener("pointerdown", (event) => event.button === 0 && this.drag(event));
    svg.addEventListener(
      "wheel",
      (event) => {
        event.preventDefault();
        const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : event.deltaY * 30;
        this.zoom(Math.exp(-pixels / 400), this.toDrawing(event.clientX, event.clientY));
      },
      { passive: false },
    );
  }

  fit(box = this.whole) {
    const { width, height } = this.svg.getBoundingClientRect();
    const scale = Math.min((0.96 * width) / box.width, (0.96 * height) / box.height, Viewport.LARGEST_FIT);
    this.apply({ x: box.x, y: box.y, scale });
  }

  reveal(element) {
    const [inner, outer] = [element, this.svg].map((each) => each.getBoundingClientRect());
    const isInView =
      inner.left > outer.left && inner.right < outer.right && inner.top > outer.top && inner.bottom < outer.bottom;
    if (isInView && this.view.scale >= Viewport.READABLE) return;
    const { x, y } = this.boxOf(element);
    this.apply({ x, y, scale: Math.max(this.view.scale, Viewport.READABLE) });
  }

  // The point `fixed` stays where it is on the screen.
  zoom(factor, fixed = this.view) {
    const scale = Math.min(Math.max(this.view.scale * factor, 0.01), 10);
    const kept = this.view.scale / scale;
    this.apply({ x: fixed.x + (this.view.x - fixed.x) * kept, y: fixed.y + (this.view.y - fixed.y) * kept, scale });
  }

  pan(right, down) {
    const { x, y, scale } = this.view;
    this.apply({ x: x + (right * Viewport.PAN_PIXELS) / scale, y: y + (down * Viewport.PAN_PIXELS) / scale, scale });
  }

  drag(start) {
    const { x, y, scale } = this.view;
    const ended = new AbortController();
    addEventListener(
      "pointermove",
      (event) => {
        const [right, down] = [event.clientX - start.clientX, event.clientY - start.clientY];
        // Capturing the pointer also keeps the end of a drag from counting as a click on a node.
        if (Math.hypot(right, down) > Viewport.DRAG_PIXELS) this.svg.setPointerCapture(event.pointerId);
        if (this.svg.hasPointerCapture(event.pointerId))
          this.apply({ x: x - right / scale, y: y - down / scale, scale });
      },
      { signal: ended.signal },
    );
    for (const end of ["pointerup", "pointercancel"])
      addEventListener(end, () => ended.abort(), { signal: ended.signal });
  }

  boxOf(element) {
    const { x, y, width, height } = element.getBoundingClientRect();
    const middle = this.toDrawing(x + width / 2, y + height / 2);
    return { x: middle.x, y: middle.y, width: width / this.view.scale, height: height / this.view.scale };
  }

  toDrawing(x, y) {
    return new DOMPoint(x, y).matrixTransform(this.svg.getScreenCTM().inverse());
  }

  apply(view = this.view) {
    this.view = view;
    const pixels = this.svg.getBoundingClientRect();
    const [width, height] = [pixels.width / view.scale, pixels.height / view.scale];
    this.svg.setAttribute("viewBox", `${view.x - width / 2} ${view.y - height / 2} ${width} ${height}`);
  }
}
