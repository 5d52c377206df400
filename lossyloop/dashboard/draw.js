// Paints one frame; see canvas.py. It returns the canvas sizes only after an animation frame,
// which applies backpressure: a slow or hidden page is sent no further frames.
async function drawFrame(json) {
  await new Promise(requestAnimationFrame);
  const frame = JSON.parse(json), sizes = {};
  for (const canvas of document.querySelectorAll("canvas")) {
    const name = canvas.dataset.canvas;
    const width = canvas.clientWidth, height = canvas.clientHeight;
    sizes[name] = [width, height];
    if (!frame.shapes[name]) continue;
    const context = canvas.getContext("2d"), pixelRatio = devicePixelRatio;
    const pixels = { width: Math.round(width * pixelRatio), height: Math.round(height * pixelRatio) };
    if (canvas.width != pixels.width || canvas.height != pixels.height) Object.assign(canvas, pixels);
    context.setTransform(pixelRatio, 0, 0, pixelRatio, 0, 0);
    context.clearRect(0, 0, width + 1, height + 1);
    for (const { path, dash, text, position, ...style } of frame.shapes[name]) {
      Object.assign(context, style);
      context.setLineDash(dash ?? []);
      if (position) context.fillText(text, ...position);
      else if (style.strokeStyle) context.stroke(new Path2D(path));
      else context.fill(new Path2D(path));
    }
  }
  const rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
  for (const [id, text] of Object.entries(frame.texts)) getHtmlElement(id).textContent = text;
  return { rem, sizes };
}
