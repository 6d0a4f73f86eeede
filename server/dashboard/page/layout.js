// Where the picture's machines and links go. Each machine has a row to itself or shares it with one other, so none overlap.

const margin = 20;

// arrange returns the picture's height, the size of a box, how much detail it has, and each one's centre and port.
// The boxes go clockwise round a ring, or down one column on a phone. lines is how many shards a full box lists.
export function arrange(count, width, lines) {
  const narrow = width < (count > 4 ? 700 : 600); // two labels must fit between the sides of a ring, also in a wide font
  const detail = count <= 6 ? "full" : count <= 16 ? "brief" : "least";
  const box = {
    width: narrow && count > 1 ? width - 2 * margin - 124 : Math.min(count <= 4 ? 264 : 208, narrow ? 264 : 0.32 * width),
    height: { full: 74 + 19 * lines, brief: 46, least: 24 }[detail],
  };
  const open = !narrow && count <= 4; // there is room for straight links, each with a label
  const gap = open ? 84 : { full: 16, brief: 10, least: 4 }[detail];
  const crown = narrow ? 0 : count % 2;
  const rows = narrow ? count : Math.ceil(count / 2);
  const pad = rows === 1 ? 48 : margin + 4;
  const height = 2 * pad + rows * (box.height + gap) - gap;
  const spots = Array.from({ length: count }, (_, index) => {
    const right = index <= count / 2;
    const row = narrow || index === 0 ? index : right ? index - 1 + crown : count - index;
    const side = count === 1 || (index === 0 && crown) ? 0 : narrow || index === 0 || !right ? -1 : 1;
    const y = pad + row * (box.height + gap) + box.height / 2;
    const farthest = Math.min(width / 2 - margin - box.width / 2, open ? 260 : 330);
    const slack = narrow || open ? 0 : Math.min(Math.max(farthest - box.width / 2 - 130, 0), 80);
    const x = width / 2 + side * (farthest - slack * ((2 * y) / height - 1) ** 2);
    const port = open ? { x, y } : { x: x - (side * box.width) / 2, y: side ? y : y + box.height / 2 };
    return { x, y, side, port };
  });
  return { height, box, detail, open, narrow, spots };
}

// curve returns the path between two spots. Unless it is straight, it leaves each towards the middle.
export function curve({ open, narrow }, a, b) {
  const reach = open ? 0 : Math.min(24 + 0.3 * Math.hypot(a.port.x - b.port.x, a.port.y - b.port.y), narrow ? 120 : 150);
  const handle = ({ port, side }) => `${port.x - side * reach} ${side ? port.y : port.y + reach / 2}`;
  return `M${a.port.x} ${a.port.y}C${handle(a)} ${handle(b)} ${b.port.x} ${b.port.y}`;
}
