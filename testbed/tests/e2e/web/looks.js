// Loads each page in a frame, at each width and in each colour scheme, and writes down what is wrong with it.

const SMALLEST_TEXT = 11;
const CASES = [
  { width: 320, scheme: "light" },
  { width: 1280, scheme: "dark" },
];

async function load(path, { width, scheme }) {
  const frame = document.createElement("iframe");
  frame.style.cssText = `width: ${width}px; height: 900px; border: 0; color-scheme: ${scheme}`;
  frame.src = path;
  const loaded = new Promise((resolve) => frame.addEventListener("load", resolve));
  document.body.replaceChildren(frame);
  await loaded;
  // A frame takes on its colour scheme some time after it has loaded.
  while (!frame.contentWindow.matchMedia(`(prefers-color-scheme: ${scheme})`).matches) {
    await fetch("/style.css");
  }
  return frame.contentWindow;
}

async function faultsOf(page) {
  const faults = [];
  const root = page.document.documentElement;
  if (root.scrollWidth > root.clientWidth) faults.push(`it scrolls sideways, to ${root.scrollWidth} px`);
  for (const element of page.document.querySelectorAll("body *")) {
    const isShown = element.textContent.trim() !== "" && element.getClientRects().length > 0;
    if (isShown && Number.parseFloat(page.getComputedStyle(element).fontSize) < SMALLEST_TEXT) {
      faults.push(`${element.tagName} is too small to read`);
    }
  }
  const script = Object.assign(page.document.createElement("script"), { src: "/axe.js" });
  const loaded = new Promise((resolve) => script.addEventListener("load", resolve));
  page.document.head.append(script);
  await loaded;
  const { violations } = await page.axe.run({ resultTypes: ["violations"] });
  for (const { id, impact, nodes } of violations) {
    if (impact === "serious" || impact === "critical") faults.push(`${id} at ${nodes[0].html}`);
  }
  return faults;
}

async function checkAll() {
  const faults = [];
  let checked = 0;
  for (const path of new URLSearchParams(location.search).getAll("path")) {
    for (const setting of CASES) {
      const found = await faultsOf(await load(path, setting));
      faults.push(...found.map((fault) => `${path} at ${setting.width} px: ${fault}`));
      checked += 1;
    }
  }
  document.body.textContent = `${checked} checked, ${faults.length} faults\n${faults.join("\n")}`;
}

checkAll();
