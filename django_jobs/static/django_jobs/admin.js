"use strict";
{
  const byId = (id) => document.getElementById(id);

  // Refreshing

  // A change would take a button from under a press, or alter text that is being copied.
  let pressed = false;
  addEventListener("pointerdown", (event) => (pressed = event.button === 0));
  addEventListener("pointerup", () => (pressed = false));
  addEventListener("pointercancel", () => (pressed = false));

  function isInUse() {
    const page = byId("dj-page");
    const selection = getSelection();
    const hasText = !selection.isCollapsed && selection.containsNode(page, true);
    const fields = [...page.querySelectorAll("input, textarea")];
    const isTyped = fields.some((field) => field.value !== field.defaultValue);
    return pressed || hasText || isTyped || Boolean(page.querySelector(":focus-visible"));
  }

  function load(url, done) {
    const request = new XMLHttpRequest();
    request.open("GET", url);
    request.responseType = "document";
    request.timeout = 20000;
    request.onloadend = () => {
      // After a redirect, the answer is the login page or the list that a deleted job leads to.
      const isSame = request.responseURL === url.split("#")[0] && request.status === 200;
      done(isSame && request.response?.getElementById("dj-page"));
    };
    request.send();
  }

  // Makes `old` like `fresh` in place, which keeps what is scrolled or unfolded as it is.
  function update(old, fresh) {
    if (!old.attributes) {
      if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
      return;
    }
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    // A form's `id` and `name` properties may be its fields, so read the attribute.
    const keyOf = (node) => `${node.nodeName} ${node.getAttribute?.("id") ?? ""}`;
    let next = old.firstChild;
    for (const wanted of [...fresh.childNodes]) {
      let match = next;
      while (wanted.attributes && match && keyOf(match) !== keyOf(wanted)) match = match.nextSibling;
      if (!match || keyOf(match) !== keyOf(wanted)) {
        old.insertBefore(wanted, next);
        continue;
      }
      while (next !== match) next = removeAndGoOn(next);
      update(match, wanted);
      next = match.nextSibling;
    }
    while (next) next = removeAndGoOn(next);
  }

  function removeAndGoOn(node) {
    const following = node.nextSibling;
    node.remove();
    return following;
  }

  function refreshLater() {
    const seconds = byId("dj-page").dataset.refresh;
    if (seconds) setTimeout(refresh, seconds * 1000);
  }

  function isOnHold() {
    byId("dj-on-hold").hidden = !isInUse();
    return isInUse();
  }

  function refresh() {
    if (document.hidden) return addEventListener("visibilitychange", refresh, { once: true });
    if (isOnHold()) return setTimeout(refresh, 500);
    load(location.href, (fresh) => {
      byId("dj-stale").hidden = Boolean(fresh);
      if (fresh && !isOnHold()) update(byId("dj-page"), fresh);
      refreshLater();
    });
  }

  // Each request searches for a moment only, so go on until something is found or nothing is left.
  function searchOn(link, isFromTheStart) {
    load(link.href, (fresh) => {
      const further = fresh && fresh.querySelector("#dj-search-on");
      if (!further) {
        const nothing = fresh && fresh.querySelector(".dj-empty");
        if (nothing && isFromTheStart) {
          nothing.textContent = link.dataset.nothing;
          link.closest("footer").replaceWith(nothing);
        } else if (fresh) location.replace(link.href);
        return;
      }
      link.previousElementSibling.textContent = further.previousElementSibling.textContent;
      link.href = further.getAttribute("href");
      searchOn(link, isFromTheStart);
    });
  }

  // Double clicks

  // The server acts once on a form that is sent twice. But the second click of a double click may
  // also land on the next page, where another button now lies under the pointer.
  const DOUBLE_CLICK = 700;
  const SENT_AT = "django_jobs.sent_at";

  function ignoreClicksFor(milliseconds) {
    if (!(milliseconds > 0 && milliseconds <= DOUBLE_CLICK)) return;
    document.documentElement.classList.add("dj-just-sent");
    setTimeout(() => document.documentElement.classList.remove("dj-just-sent"), milliseconds);
  }

  addEventListener("submit", (event) => {
    const isOurs = event.target.matches('.dj form[method="post"]');
    if (!isOurs || event.defaultPrevented || event.submitter?.hidden) return;
    sessionStorage.setItem(SENT_AT, Date.now());
    ignoreClicksFor(DOUBLE_CLICK);
  });

  // The job list

  function watchSelection(form) {
    const boxes = [...form.querySelectorAll("[name=id]")];
    const { everything } = form.elements;
    const all = byId("dj-all");
    const sync = ({ target }) => {
      if (target === all || target === everything) {
        for (const box of boxes) box.checked = target.checked;
      }
      const count = boxes.filter((box) => box.checked).length;
      all.checked = count === boxes.length;
      all.indeterminate = count > 0 && !all.checked;
      everything.checked &&= all.checked;
      for (const button of form.querySelectorAll("[name=action]")) button.disabled = !count;
    };
    form.addEventListener("change", sync);
    addEventListener("pageshow", sync);
  }

  // A record's jobs

  // Retrying leaves the page, and the job would run without what has been typed into it.
  function guardUnsavedChanges(panel) {
    const form = byId(panel.dataset.form);
    let isUnsaved = "unsaved" in panel.dataset;
    const values = () => JSON.stringify([...new FormData(form)].map(([k, v]) => [k, v.name ?? v]));
    // Widgets rearrange their fields while the page loads, so compare from the user's first touch.
    let untouched;
    for (const touch of ["pointerdown", "keydown", "focusin"]) {
      form?.addEventListener(touch, () => (untouched ??= values()), { capture: true });
    }
    form?.addEventListener("input", () => (isUnsaved ||= untouched === undefined));
    panel.addEventListener("submit", (event) => {
      if (!isUnsaved && (untouched === undefined || untouched === values())) return;
      event.preventDefault();
      byId("dj-unsaved").hidden = false;
      byId("dj-unsaved").scrollIntoView({ block: "center" });
    });
  }

  for (const select of document.querySelectorAll(".dj-filters select")) {
    select.addEventListener("change", () => select.form.submit());
  }
  document.querySelectorAll(".dj-record-jobs").forEach(guardUnsavedChanges);
  document.querySelector(".dj-form [aria-invalid]")?.focus();
  if (byId("dj-all")) watchSelection(byId("dj-selection"));
  if (byId("dj-search-on")) searchOn(byId("dj-search-on"), !location.search.includes("before="));
  refreshLater();
  ignoreClicksFor(Number(sessionStorage.getItem(SENT_AT)) + DOUBLE_CLICK - Date.now());
}
