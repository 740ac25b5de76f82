"use strict";
// Shows a stored schedule's next times while they are typed.
{
  const fields = ["when", "timezone"].map((name) => document.getElementById(`id_${name}`));
  let request, timer;

  function preview() {
    const query = new URLSearchParams(fields.map((field) => [field.name, field.value]));
    request?.abort();
    request = new XMLHttpRequest();
    request.open("GET", `${location.pathname}?${query}`);
    request.responseType = "document";
    request.onloadend = ({ target }) => {
      // Without an answer, the times of what was typed before must not stay.
      const fresh = target.response?.getElementById("dj-times");
      document.getElementById("dj-times").replaceChildren(...(fresh?.childNodes ?? []));
    };
    request.send();
  }

  for (const field of fields) {
    field.addEventListener("input", () => {
      clearTimeout(timer);
      timer = setTimeout(preview, 250);
    });
  }
}
