const panel = document.getElementById("activity");
let shown;

async function refresh() {
  try {
    const response = await fetch(panel.dataset.url);
    const html = await response.text();
    if (response.ok && html !== shown) panel.innerHTML = shown = html;
  } finally {
    setTimeout(refresh, 1000);
  }
}

refresh();
