// Returns a sentence for each piece of text on the page that is hard to read.
() => {
  const LEAST_CONTRAST = 4.5;
  const SLACK = 1.5; // Pixels. A line's box is a little larger than its letters.
  const problems = new Set();
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const lineage = (element) => (element ? [element, ...lineage(element.parentElement)] : []);
  const style = getComputedStyle;
  const report = (fault, text) => problems.add(`${fault}: ${text.trim().slice(0, 60)}`);

  // Colours are [red, green, blue, alpha]. A canvas reads every CSS notation.
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  function parsed(colour) {
    pen.clearRect(0, 0, 1, 1);
    pen.fillStyle = colour;
    pen.fillRect(0, 0, 1, 1);
    const [red, green, blue, alpha] = pen.getImageData(0, 0, 1, 1).data;
    return [red, green, blue, alpha / 255];
  }
  const over = (below, above, opacity = 1) =>
    below.map((value, n) => value + (above[n] - value) * above[3] * opacity);
  const opacityOf = (element) => lineage(element).reduce((all, e) => all * style(e).opacity, 1);
  function holdsMiddle(frame, box) {
    const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
    return frame.left <= x && x <= frame.right && frame.top <= y && y <= frame.bottom;
  }
  function backgroundOf(element) {
    // A slider's value stands above the small thumb that it belongs to.
    const box = element.getBoundingClientRect();
    const isUnder = (e) => e.offsetHeight > 50 || holdsMiddle(e.getBoundingClientRect(), box);
    return lineage(element)
      .filter(isUnder)
      .reduceRight((below, e) => over(below, parsed(style(e).backgroundColor)), [255, 255, 255]);
  }
  function luminance(colour) {
    const linear = (v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = colour.map((value) => linear(value / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }
  function checkContrast(text, element, ink, background) {
    const both = [over(background, parsed(ink), opacityOf(element)), background].map(luminance);
    const contrast = (Math.max(...both) + 0.05) / (Math.min(...both) + 0.05);
    if (contrast < LEAST_CONTRAST) report(`faint (${contrast.toFixed(1)}:1)`, text);
  }

  const outsideX = (box, frame) => box.left < frame.left - SLACK || box.right > frame.right + SLACK;
  const outsideY = (box, frame) =>
    box.top < frame.top - 2 * SLACK || box.bottom > frame.bottom + 2 * SLACK;
  function isClipped(box, element) {
    for (const frame of lineage(element)) {
      const { overflowX, overflowY, display } = style(frame);
      if (display === "contents" || display === "inline") continue;
      const edges = frame.getBoundingClientRect();
      const scrolls = [overflowX, overflowY].some((value) => /auto|scroll/.test(value));
      if (scrolls) return frame.tagName === "SECTION" && outsideX(box, edges);
      if (overflowX !== "visible" && outsideX(box, edges)) return true;
      if (overflowY !== "visible" && outsideY(box, edges)) return true;
    }
    return false;
  }

  // Two convex shapes overlap unless the direction of one of their sides separates them.
  function overlap(first, second) {
    return [first, second].every((corners) =>
      [1, 3].every((n) => {
        const [dx, dy] = [corners[n].x - corners[0].x, corners[n].y - corners[0].y];
        const along = (shape) => shape.map((p) => (p.x * dx + p.y * dy) / Math.hypot(dx, dy));
        const [a, b] = [along(first), along(second)];
        const shared = Math.min(Math.max(...a), Math.max(...b)) - Math.max(Math.min(...a), Math.min(...b));
        return shared > 2 * SLACK;
      }),
    );
  }
  function cornersOf({ x, y, width, height }, matrix = new DOMMatrix()) {
    const corners = [[x, y], [x + width, y], [x + width, y + height], [x, y + height]];
    return corners.map(([x, y]) => new DOMPoint(x, y).matrixTransform(matrix));
  }
  function checkOverprinting(pieces) {
    pieces.forEach((piece, n) => {
      const other = pieces.slice(n + 1).find(({ corners }) => overlap(piece.corners, corners));
      if (other) report("overprinted", `${piece.text} and ${other.text}`);
    });
  }

  function checkChart(svg) {
    const cells = all(".mark-rect path", svg).filter((cell) => style(cell).fill.startsWith("rgb"));
    const boxes = new Map(cells.map((cell) => [cell, cell.getBoundingClientRect()]));
    const pieces = [];
    for (const element of all("text", svg)) {
      const text = element.textContent;
      const box = element.getBoundingClientRect();
      if (!text.trim() || !box.width) continue;
      if (!opacityOf(element)) {
        // Vega hides labels that would collide. Numbers can be told from their neighbours.
        if (/\p{L}{2}|[^\x00-\x7f−]/u.test(text)) report("left out", text);
        continue;
      }
      if (text.endsWith("…") || isClipped(box, svg)) report("clipped", text);
      const cell = cells.findLast((each) => holdsMiddle(boxes.get(each), box));
      if (cell && outsideX(box, boxes.get(cell))) report("wider than its cell", text);
      const background = cell ? parsed(style(cell).fill).slice(0, 3) : backgroundOf(svg);
      checkContrast(text, element, style(element).fill, background);
      pieces.push({ text, corners: cornersOf(element.getBBox(), element.getScreenCTM()) });
    }
    checkOverprinting(pieces);
  }

  function boxesOf(node, start = 0, end = node.length) {
    const range = new Range();
    range.setStart(node, start);
    range.setEnd(node, end);
    return [...range.getClientRects()].filter((box) => box.width > 1);
  }
  function textNodes(within) {
    const walker = document.createTreeWalker(within, NodeFilter.SHOW_TEXT);
    const nodes = [];
    while (walker.nextNode()) nodes.push(walker.currentNode);
    // A table's text is on a canvas, and an icon's is the name of its picture.
    const noText = "svg, canvas, [aria-hidden=true], [translate=no], details:not([open]) > div";
    return nodes.filter(({ data, parentElement: parent }) => {
      if (!data.trim() || parent.closest(noText)) return false;
      const shown = parent.checkVisibility({ opacityProperty: true, visibilityProperty: true });
      return shown && !lineage(parent).some((e) => e.clientWidth === 1); // For screen readers.
    });
  }
  function checkText(node) {
    const { data: text, parentElement: element } = node;
    if (boxesOf(node).some((box) => isClipped(box, element))) report("clipped", text);
    if (!element.closest("code, .highlighted")) {
      for (const { 0: word, index } of text.matchAll(/\b[A-Za-z]{2,20}\b/g)) {
        const lines = new Set(boxesOf(node, index, index + word.length).map((box) => box.top));
        if (lines.size > 1) report("broken word", word);
      }
    }
    if (!element.closest("[disabled], [data-disabled], [aria-disabled=true]")) {
      checkContrast(text, element, style(element).color, backgroundOf(element));
    }
  }

  all("[data-testid=stVegaLiteChart] svg.marks").forEach(checkChart);
  textNodes(document.querySelector("[data-testid=stApp]")).forEach(checkText);
  for (const tile of all("[data-testid=stMetric]")) {
    const lines = (node) => boxesOf(node).map((box) => ({ text: node.data, corners: cornersOf(box) }));
    checkOverprinting(textNodes(tile).flatMap(lines));
  }
  for (const box of all("[placeholder]:placeholder-shown:enabled")) {
    if (!box.placeholder || !box.clientWidth || !opacityOf(box)) continue;
    checkContrast(box.placeholder, box, style(box, "::placeholder").color, backgroundOf(box));
    pen.font = `${style(box).fontSize} ${style(box).fontFamily}`;
    const isCut = box.tagName === "INPUT" && pen.measureText(box.placeholder).width > box.clientWidth;
    if (isCut) report("clipped", box.placeholder);
  }
  for (const table of all("[data-testid=stMain] [data-testid=stDataFrame]")) {
    const { scrollWidth, clientWidth } = table.querySelector(".dvn-scroller") ?? {};
    const columns = all("th", table).map((header) => header.textContent);
    if (scrollWidth > clientWidth + 2 * SLACK) report("table cut at its right", columns.join(", "));
  }
  return [...problems];
}
