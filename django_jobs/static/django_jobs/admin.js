"use strict";
{
  const byId = (id) => document.getElementById(id);

  // Swapping the page would take a button from under a press, or drop text that is being copied.
  let pressed = false;
  addEventListener("pointerdown", (event) => (pressed = event.button === 0));
  addEventListener("pointerup", () => (pressed = false));
  addEventListener("pointercancel", () => (pressed = false));
  const inUse = () =>
    pressed || !getSelection().isCollapsed || byId("dj-page").querySelector(":focus-visible");

  function refreshLater() {
    const seconds = byId("dj-page").dataset.refresh;
    if (seconds) setTimeout(refresh, seconds * 1000);
  }

  function refresh() {
    if (document.hidden || inUse()) return refreshLater();
    const request = new XMLHttpRequest();
    request.open("GET", location.href);
    request.responseType = "document";
    request.timeout = 20000;
    request.onloadend = () => {
      // After a redirect, the answer is the login page or the list that a deleted job leads to.
      const same = request.responseURL === location.href.split("#")[0];
      const fresh = same && request.response?.getElementById("dj-page");
      byId("dj-stale").hidden = Boolean(fresh);
      if (fresh && !inUse()) {
        for (const details of fresh.querySelectorAll("details")) {
          details.open = byId(details.id)?.open ?? details.open;
        }
        byId("dj-page").replaceWith(fresh);
      }
      refreshLater();
    };
    request.send();
  }

  function watchSelection(form) {
    const boxes = [...form.querySelectorAll("[name=id]")];
    const { everything } = form.elements;
    const all = byId("dj-all");
    const update = ({ target }) => {
      if (target === all || target === everything) {
        for (const box of boxes) box.checked = target.checked;
      }
      const count = boxes.filter((box) => box.checked).length;
      all.checked = count === boxes.length;
      all.indeterminate = count > 0 && !all.checked;
      everything.checked &&= all.checked;
      for (const button of form.querySelectorAll("[name=action]")) button.disabled = !count;
    };
    form.addEventListener("change", update);
    addEventListener("pageshow", update);
  }

  for (const select of document.querySelectorAll(".dj-filters select")) {
    select.addEventListener("change", () => select.form.submit());
  }
  if (byId("dj-all")) watchSelection(byId("dj-selection"));
  refreshLater();
}
